# The product's kernels by the product's flags, but only as far as their PTX, which stays readable
# in the objects. nybble_ptx translates it when a program first needs it.
nybble_cuda_kernels(nybble_ptx_objects ${NYBBLE_CUDA_KERNEL_SOURCES})
set_target_properties(nybble_ptx_objects PROPERTIES CUDA_ARCHITECTURES "75-virtual;90-virtual")
target_compile_options(nybble_ptx_objects PRIVATE --no-compress)

# The loops over a warp's lanes, which the compiler vectorizes.
nybble_library(nybble_ptx_instructions
  SOURCES instructions/cooperation.cc instructions/floats.cc instructions/halves.cc
    instructions/instruction_set.cc instructions/integers.cc instructions/memory.cc
    instructions/tensor_cores.cc warp.cc
  DEPS nybble_simt nybble_simd)
set_target_properties(nybble_ptx_instructions PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
target_compile_options(nybble_ptx_instructions PRIVATE
  -O3 -fno-math-errno -fno-trapping-math -fno-strict-aliasing)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  # With the generic tuning, GCC would copy a warp's registers in half vectors.
  target_compile_options(nybble_ptx_instructions PRIVATE -march=x86-64-v3 -mtune=znver3)
  target_compile_definitions(nybble_ptx_instructions PRIVATE HWY_DISABLE_PCLMUL_AES)
endif()

nybble_library(nybble_ptx
  SOURCES parser.cc slot_sharing.cc tokens.cc translator.cc
  DEPS nybble_ptx_instructions absl::flat_hash_map)

# A program links this in place of nybble_cuda_kernels, whose CUDA runtime it must not get.
nybble_library(nybble_ptx_kernels
  SOURCES loader.cc $<TARGET_OBJECTS:nybble_ptx_objects>
  DEPS nybble_ptx)
target_link_options(nybble_ptx_kernels INTERFACE
  LINKER:--wrap=cudaFuncSetAttribute,--wrap=cudaLaunchKernelExC)

nybble_test(ptx_test SOURCES translator_test.cc DEPS nybble_ptx)

nybble_test_program(ptx_kernels_test
  SOURCES kernels_main.cc
  DEPS kernel_tests cuda_kernel_tests nybble_cuda_backend nybble_ptx_kernels)
nybble_compile_as_test(ptx_kernels_test)

# One process for each generation, so that it can tell which kernels no test launches.
foreach(generation Turing Hopper)
  add_test(NAME ptx.kernels.${generation}
    COMMAND ptx_kernels_test --gtest_filter=*/${generation}Ptx --every-kernel)
  set_tests_properties(ptx.kernels.${generation} PROPERTIES COST 50 TIMEOUT 900)
endforeach()

# Negative controls. These pass if the checks above notice what is wrong.
add_test(NAME ptx.control.changed_instruction
  COMMAND ptx_kernels_test --gtest_filter=LinearTest.EveryCodeHasItsValue/HopperPtx)
set_tests_properties(ptx.control.changed_instruction PROPERTIES
  ENVIRONMENT "SIMT_PTX_CHANGE=sub.rn.f16x2=>add.rn.f16x2"
  PASS_REGULAR_EXPRESSION "at element [0-9]+.*1 FAILED TEST")
add_test(NAME ptx.control.untested_kernel
  COMMAND ptx_kernels_test --gtest_filter=RowOpsTest.Add/HopperPtx --every-kernel)
set_tests_properties(ptx.control.untested_kernel PROPERTIES
  PASS_REGULAR_EXPRESSION "::Sample.*no test launches these kernels")

emulated_server(ptx nybble_ptx_kernels)
