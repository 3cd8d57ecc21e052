nybble_test(cli_test SOURCES supervisor_test.cc DEPS nybble_cli)
