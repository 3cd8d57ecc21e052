# Declares Nybble's targets and enforces which folder may use which.

set(NYBBLE_MAY_USE_proto "")
set(NYBBLE_MAY_USE_common "")
set(NYBBLE_MAY_USE_kernels common)
set(NYBBLE_MAY_USE_shard kernels common proto)
set(NYBBLE_MAY_USE_router common proto)
set(NYBBLE_MAY_USE_cli common kernels proto router shard)

# Each top-level folder gets an include root with links to itself and to the folders it may use, so
# an #include that crosses the layers does not compile. Tests see the whole tree.
function(_nybble_set_include_root target)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  string(REGEX REPLACE "/.*" "" layer ${folder})
  if(layer STREQUAL "tests")
    target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
    return()
  endif()
  set(root ${PROJECT_BINARY_DIR}/include/${layer})
  file(MAKE_DIRECTORY ${root})
  foreach(visible ${layer} ${NYBBLE_MAY_USE_${layer}})
    file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${visible} ${root}/${visible} SYMBOLIC)
  endforeach()
  target_include_directories(${target} PRIVATE ${root})
endfunction()

# nybble_library(NAME SOURCES file... DEPS target...)
function(nybble_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;DEPS" ${ARGN})
  add_library(${name} STATIC ${ARG_SOURCES})
  target_link_libraries(${name} PUBLIC ${ARG_DEPS})
  target_precompile_headers(${name} REUSE_FROM nybble_headers)
  _nybble_set_include_root(${name})
endfunction()

# nybble_program(NAME SOURCES file... DEPS target...) builds bin/NAME.
function(nybble_program name)
  cmake_parse_arguments(ARG "" "" "SOURCES;DEPS" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE ${ARG_DEPS})
  target_precompile_headers(${name} REUSE_FROM nybble_headers)
  _nybble_set_include_root(${name})
endfunction()

# The same for one that tests or benchmarks run, in tests/bin.
function(nybble_test_program name)
  nybble_program(${name} ${ARGN})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
endfunction()

# Test bodies compile much faster with -O1.
function(nybble_compile_as_test target)
  target_compile_options(${target} PRIVATE -O1)
  target_precompile_headers(${target} REUSE_FROM nybble_test_headers)
endfunction()

# nybble_test(NAME SOURCES file... DEPS target...) builds tests/bin/NAME and registers its cases.
function(nybble_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;DEPS" ${ARGN})
  nybble_test_program(${name} SOURCES ${ARG_SOURCES}
    DEPS ${ARG_DEPS} GTest::gmock GTest::gtest_main)
  nybble_compile_as_test(${name})
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES TIMEOUT 300)
endfunction()
