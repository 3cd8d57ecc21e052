# Code is compiled for AVX-512 with and without VNNI, AVX2 and the SSE2 baseline, or for NEON with
# and without dot products. The instruction sets in between would only add build time.
add_library(nybble_simd INTERFACE)
target_link_libraries(nybble_simd INTERFACE hwy::hwy)
target_compile_definitions(nybble_simd INTERFACE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2|HWY_ALL_SVE)")

nybble_library(nybble_kernels
  SOURCES allocations.cc float_types.cc quantize_weights.cc timed_backend.cc
  DEPS nybble_common nybble_simd absl::function_ref)

nybble_library(nybble_cpu_backend
  SOURCES cpu/attention.cc cpu/candidates.cc cpu/cpu_backend.cc cpu/fp8_linear.cc
    cpu/half_linear.cc cpu/host_memory.cc cpu/integer_linear.cc cpu/packed_matrix.cc
    cpu/read_ahead.cc cpu/row_ops.cc cpu/sample.cc cpu/write_kv.cc
  DEPS nybble_kernels nybble_host)

if(NYBBLE_SANITIZER MATCHES address)
  # That check keeps every vector in memory, which makes the kernels many times slower.
  target_compile_options(nybble_kernels PRIVATE -fno-sanitize-address-use-after-scope)
  target_compile_options(nybble_cpu_backend PRIVATE -fno-sanitize-address-use-after-scope)
endif()

nybble_library(nybble_reference_backend
  SOURCES reference/attention.cc reference/reference_backend.cc reference/row_ops.cc
    reference/sample.cc
  DEPS nybble_kernels)

nybble_library(nybble_random_data SOURCES check/random_data.cc DEPS nybble_kernels)

nybble_library(nybble_kernel_checks
  SOURCES check/attention_checks.cc check/attention_layer.cc check/finding.cc check/kernel_checks.cc
    check/replay_check.cc check/row_checks.cc check/sampling_checks.cc check/weight_checks.cc
    check/workbench.cc check/workload.cc
  DEPS nybble_random_data nybble_reference_backend)

if(NYBBLE_CUDA)
  add_subdirectory(cuda)
endif()
