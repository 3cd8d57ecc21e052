nybble_test(program_test SOURCES logging_test.cc program_test.cc DEPS nybble_program)
