nybble_test(program_test SOURCES program_test.cc DEPS nybble_program)
