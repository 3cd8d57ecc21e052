find_package(Boost CONFIG REQUIRED COMPONENTS context)
find_path(CUTLASS_INCLUDE_DIR cute/layout.hpp REQUIRED)

nybble_library(nybble_simt
  SOURCES access_hooks.cc allocations.cc cublas.cc grid.cc half_product.cc injected_fault.cc instructions.cc
    libraries.cc machine.cc nccl.cc runtime_memory.cc runtime_streams.cc shared_memory.cc
  DEPS nybble_kernels nybble_cuda_headers Boost::context)
target_compile_options(nybble_simt PRIVATE -O3)

# Compiles CUDA sources as C++, with include/ ahead of the real intrinsics. See access_hooks.cc.
function(emulated_kernels name)
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX)
  nybble_library(${name} SOURCES ${ARGN} DEPS nybble_simt)
  target_include_directories(${name} BEFORE PRIVATE include)
  target_compile_options(${name} PRIVATE -fno-strict-aliasing -fsanitize=thread,alignment
    --param=tsan-instrument-func-entry-exit=0)
  set_target_properties(${name} PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
endfunction()

emulated_kernels(nybble_emulated_kernels ${NYBBLE_CUDA_KERNEL_SOURCES})
emulated_kernels(nybble_planted_faults planted_faults.cu)

nybble_test(simt_test
  SOURCES emulator_test.cc fragments_test.cc
  DEPS nybble_planted_faults nybble_cuda_backend nybble_emulated_kernels)
target_include_directories(simt_test SYSTEM PRIVATE ${CUTLASS_INCLUDE_DIR})

# The launcher starts the programs that lie beside it, so this folder is a server on emulated GPUs.
set(emulated_bin ${PROJECT_BINARY_DIR}/tests/emulated/bin)
nybble_program(emulated_shard
  SOURCES ${PROJECT_SOURCE_DIR}/shard/main.cc
  DEPS nybble_shard_service nybble_devices nybble_emulated_kernels)
set_target_properties(emulated_shard PROPERTIES
  OUTPUT_NAME nybble-shard RUNTIME_OUTPUT_DIRECTORY ${emulated_bin})
add_custom_command(OUTPUT ${emulated_bin}/nybble ${emulated_bin}/nybble-router
  COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:nybble> $<TARGET_FILE:nybble-router> ${emulated_bin}
  DEPENDS nybble nybble-router)
add_custom_target(emulated_server ALL DEPENDS ${emulated_bin}/nybble emulated_shard)
