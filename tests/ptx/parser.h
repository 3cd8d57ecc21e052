// Reads the part of PTX's syntax that nvcc writes for kernels like ours. The rest is an error.
#ifndef NYBBLE_TESTS_PTX_PARSER_H_
#define NYBBLE_TESTS_PTX_PARSER_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "tests/ptx/syntax.h"

namespace ptx {

absl::StatusOr<Module> Parse(std::string_view text);

}  // namespace ptx

#endif  // NYBBLE_TESTS_PTX_PARSER_H_
