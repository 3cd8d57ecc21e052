cmake_minimum_required(VERSION 3.28)
project(nybble VERSION 0.1.0 LANGUAGES C CXX)

option(NYBBLE_BUILD_TESTS "Build the tests and the benchmarks" ON)
set(NYBBLE_SANITIZER "" CACHE STRING "Value for -fsanitize, such as address,undefined or thread")

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)

add_subdirectory(proto)
add_subdirectory(common)
add_subdirectory(kernels)
add_subdirectory(shard)
add_subdirectory(router)
add_subdirectory(cli)

if(NYBBLE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
