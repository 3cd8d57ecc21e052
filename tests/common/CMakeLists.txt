nybble_test(common_test SOURCES host_test.cc model_config_test.cc DEPS nybble_common nybble_host)

add_subdirectory(program)
add_subdirectory(hub)
