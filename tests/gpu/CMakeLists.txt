# The programs of `./run gpu-bundle`. Those named turing_* run Turing's code path on any GPU.
nybble_cuda_kernels(nybble_turing_kernels ${NYBBLE_CUDA_KERNEL_SOURCES})
set_target_properties(nybble_turing_kernels PROPERTIES CUDA_ARCHITECTURES OFF)
target_compile_options(nybble_turing_kernels PRIVATE
  --generate-code=arch=compute_75,code=[compute_75,sm_75,sm_80,sm_90,sm_100,sm_120])

nybble_library(nybble_gpu_bench
  SOURCES attention_bench.cc delta_rule_bench.cc experts_bench.cc gpu_bench.cc linear_bench.cc
    step_bench.cc
  DEPS nybble_kernel_checks nybble_shard nybble_cuda_backend)

nybble_program(gpu_bench SOURCES main.cc DEPS nybble_gpu_bench nybble_cuda_kernels)
nybble_program(turing_gpu_bench SOURCES main.cc DEPS nybble_gpu_bench nybble_turing_kernels)
nybble_program(emulated_bench SOURCES main.cc DEPS nybble_gpu_bench nybble_emulated_kernels)
nybble_program(turing_gpu_kernels_test
  SOURCES ../kernels/gpu_targets.cc
  DEPS kernel_tests nybble_cuda_backend nybble_turing_kernels GTest::gtest_main)
set_target_properties(gpu_bench turing_gpu_bench emulated_bench turing_gpu_kernels_test PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
nybble_only_in_full_runs(nybble_turing_kernels gpu_bench turing_gpu_bench turing_gpu_kernels_test)
