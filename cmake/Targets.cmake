# Declares Nybble's targets and enforces which folder may use which.

# nybble_folder(FOLDER NAMESPACE folder...) says which other folders FOLDER may include. It may also
# include whatever those may. Subfolders without an entry belong to their parent.
function(nybble_folder folder namespace)
  set(visible ${folder})
  foreach(used ${ARGN})
    if(NOT used IN_LIST NYBBLE_FOLDERS)
      message(FATAL_ERROR "${folder} uses ${used}, which must have its entry first")
    endif()
    list(APPEND visible ${NYBBLE_VISIBLE_${used}})
  endforeach()
  list(REMOVE_DUPLICATES visible)
  set(NYBBLE_VISIBLE_${folder} ${visible} PARENT_SCOPE)
  set(NYBBLE_NAMESPACE_${folder} ${namespace} PARENT_SCOPE)
  set(NYBBLE_FOLDERS ${NYBBLE_FOLDERS} ${folder} PARENT_SCOPE)
endfunction()

# Each namespace lies directly in `nybble`. The inline ones hold the vocabulary that all code shares.
nybble_folder(common/base "inline base")
nybble_folder(common/protocol "inline protocol" common/base)
nybble_folder(common/model "inline model" common/protocol)
nybble_folder(common/model/families families common/model)
nybble_folder(common/model/source source common/model)
nybble_folder(common/launch/settings launch common/base)
nybble_folder(common/launch launch common/launch/settings common/model/source)

nybble_folder(kernels/formats "inline formats" common/model)
nybble_folder(kernels/ops "inline ops" kernels/formats)
nybble_folder(kernels/backend "inline backend" kernels/ops)
nybble_folder(kernels/reference reference kernels/backend)
nybble_folder(kernels/cpu cpu kernels/backend)
nybble_folder(kernels/cuda cuda kernels/cpu)
nybble_folder(kernels/check kernel_checks kernels/reference)

nybble_folder(shard/comm comm kernels/cuda)
nybble_folder(shard/load load kernels/backend common/model/source)
nybble_folder(shard/state state kernels/backend)
nybble_folder(shard/blocks blocks shard/comm shard/load shard/state)
nybble_folder(shard/step step shard/blocks)
nybble_folder(shard/check self_test shard/blocks kernels/check)
nybble_folder(shard/server shard shard/step shard/check common/launch)

nybble_folder(router/text/tokenizer text common/model/source)
nybble_folder(router/text/grammar grammar router/text/tokenizer)
nybble_folder(router/text/jinja jinja router/text/tokenizer)
nybble_folder(router/text/parsers parsers router/text/grammar)
nybble_folder(router/text/chat chat router/text/jinja router/text/parsers)
nybble_folder(router/memory memory common/protocol)
nybble_folder(router/scheduler scheduler router/memory)
nybble_folder(router/engine engine router/scheduler router/text/chat common/launch/settings)
nybble_folder(router/net net common/launch/settings)
nybble_folder(router/api/grpc grpc_api router/engine router/net)
nybble_folder(router/api/http http_api router/engine router/net)
nybble_folder(router/api/tgi tgi router/api/http)
nybble_folder(router/api/openai openai router/api/http)
nybble_folder(router/api/responses responses router/api/http)
nybble_folder(router/api/anthropic anthropic router/api/http)
nybble_folder(router/api/pages pages router/net)
nybble_folder(router/shards shards common/protocol common/launch/settings)
nybble_folder(router/telemetry telemetry router/engine)
nybble_folder(router/server router
  router/api/grpc router/api/pages router/api/tgi router/api/openai router/api/responses
  router/api/anthropic router/shards router/telemetry common/launch)

nybble_folder(cli cli router/engine router/net common/launch)
nybble_folder(cli/corpus corpus router/text/tokenizer)
nybble_folder(cli/eval eval cli/corpus router/engine shard/server)
nybble_folder(cli/quantize quantize cli/corpus shard/server)

# Each folder gets an include root with links to the folders it may use, so an #include that crosses
# the layers does not compile. Tests see the whole tree.
function(_nybble_set_include_root target)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  if(folder MATCHES "^tests/")
    target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
    return()
  elseif(NOT folder IN_LIST NYBBLE_FOLDERS)
    message(FATAL_ERROR "${folder} needs an entry in cmake/Targets.cmake")
  endif()
  set(root ${PROJECT_BINARY_DIR}/include/${folder}.root)
  file(REMOVE_RECURSE ${root})
  foreach(visible ${NYBBLE_VISIBLE_${folder}})
    cmake_path(GET visible PARENT_PATH parent)
    if(NOT parent IN_LIST NYBBLE_VISIBLE_${folder}) # Else it shows through its parent's link.
      file(MAKE_DIRECTORY ${root}/${parent})
      file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${visible} ${root}/${visible} SYMBOLIC)
    endif()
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
  add_dependencies(${name} nybble_names)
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

# nybble_test(NAME SOURCES file... DEPS target... [FULL pattern...]) builds tests/bin/NAME and
# registers its cases. Those that match one of the GoogleTest patterns run only in a full test run.
function(nybble_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;DEPS;FULL" ${ARGN})
  nybble_test_program(${name} SOURCES ${ARG_SOURCES}
    DEPS ${ARG_DEPS} GTest::gmock GTest::gtest_main)
  nybble_compile_as_test(${name})
  set(options DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES TIMEOUT 300)
  if(ARG_FULL)
    list(JOIN ARG_FULL : slow)
    gtest_discover_tests(${name} TEST_FILTER *-${slow} ${options})
    gtest_discover_tests(${name} TEST_FILTER ${slow} ${options} LABELS full)
  else()
    gtest_discover_tests(${name} ${options})
  endif()
endfunction()
