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

# Makes the target NAME_server: a whole server on emulated GPUs with these kernels, in tests/NAME/bin.
# The launcher starts the programs that lie beside it.
function(emulated_server name kernels)
  set(bin ${PROJECT_BINARY_DIR}/tests/${name}/bin)
  nybble_program(${name}_shard
    SOURCES ${PROJECT_SOURCE_DIR}/shard/server/main.cc
    DEPS nybble_shard_service nybble_devices ${kernels})
  set_target_properties(${name}_shard PROPERTIES
    OUTPUT_NAME nybble-shard RUNTIME_OUTPUT_DIRECTORY ${bin})
  add_custom_command(OUTPUT ${bin}/nybble ${bin}/nybble-router ${bin}/nybble-grammar
    COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:nybble> $<TARGET_FILE:nybble-router>
      $<TARGET_FILE:nybble-grammar> ${bin}
    DEPENDS nybble nybble-router nybble-grammar)
  add_custom_target(${name}_server ALL DEPENDS ${bin}/nybble ${name}_shard)
endfunction()

emulated_server(emulated nybble_emulated_kernels)
