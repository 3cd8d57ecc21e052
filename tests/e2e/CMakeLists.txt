# Each test_*.py is one ctest test, with the label e2e.
set(NYBBLE_TEST_PYTHON ${PROJECT_SOURCE_DIR}/.env/test/bin/python
  CACHE FILEPATH "A Python with the packages of tests/environment.yml")

# A new file changes the folder's time. Unlike CONFIGURE_DEPENDS, that leaves an up-to-date build
# with nothing to run.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR})
file(GLOB test_files test_*.py)
foreach(file ${test_files})
  get_filename_component(name ${file} NAME_WE)
  add_test(NAME e2e.${name} COMMAND ${NYBBLE_TEST_PYTHON} -m pytest ${file}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(e2e.${name} PROPERTIES
    ENVIRONMENT NYBBLE_BUILD_DIR=${PROJECT_BINARY_DIR} LABELS e2e RUN_SERIAL ON TIMEOUT 1800)
endforeach()
