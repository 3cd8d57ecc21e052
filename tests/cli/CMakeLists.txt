nybble_test(cli_test SOURCES bench_test.cc serve_arguments_test.cc supervisor_test.cc DEPS nybble_cli)
