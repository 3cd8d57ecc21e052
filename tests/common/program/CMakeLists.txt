# The packaged Abseil has only the header of this library, which is enough for ABSL_EXPECT_OK.
if(NOT TARGET absl::status_matchers)
  add_library(absl::status_matchers INTERFACE IMPORTED GLOBAL)
endif()

nybble_test(program_test SOURCES program_test.cc DEPS nybble_program)
