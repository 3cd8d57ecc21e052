# Each test_*.py is one ctest test, with the label e2e.
set(NYBBLE_TEST_PYTHON ${PROJECT_SOURCE_DIR}/.env/test/bin/python
  CACHE FILEPATH "A Python with the packages of tests/environment.yml")
set(NYBBLE_OLD_CLIENTS_PYTHON ${PROJECT_SOURCE_DIR}/.env/old-clients/bin/python
  CACHE FILEPATH "A Python with the packages of tests/old-clients-environment.yml")

# A new file changes the folder's time. Unlike CONFIGURE_DEPENDS, that leaves an up-to-date build
# with nothing to run.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR})

function(nybble_e2e_test name python file)
  add_test(NAME ${name} COMMAND ${python} -m pytest ${CMAKE_CURRENT_SOURCE_DIR}/${file}.py
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  # The cost starts them before the quick tests.
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT NYBBLE_BUILD_DIR=${PROJECT_BINARY_DIR} LABELS e2e COST 100 TIMEOUT 1800)
endfunction()

file(GLOB test_files test_*.py)
list(FILTER test_files EXCLUDE REGEX test_text_generation.py)
foreach(file ${test_files})
  get_filename_component(name ${file} NAME_WE)
  nybble_e2e_test(e2e.${name} ${NYBBLE_TEST_PYTHON} ${name})
endforeach()
foreach(name test_inference_client test_python_sdk test_text_generation)
  nybble_e2e_test(e2e.old_clients.${name} ${NYBBLE_OLD_CLIENTS_PYTHON} ${name})
endforeach()

# These keep two cores busy.
set_tests_properties(e2e.test_accuracy e2e.test_ptx_server e2e.test_quantize
  e2e.test_reproducibility PROPERTIES PROCESSORS 2)
