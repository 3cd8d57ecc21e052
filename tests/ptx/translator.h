// Translates PTX into kernels for the emulator.
#ifndef NYBBLE_TESTS_PTX_TRANSLATOR_H_
#define NYBBLE_TESTS_PTX_TRANSLATOR_H_

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "tests/ptx/kernel.h"

namespace ptx {

// Any directive, instruction, modifier or operand that is not known is an error that names its
// line, whether or not a kernel would ever reach it.
absl::StatusOr<std::vector<Kernel>> Translate(std::string_view text);

}  // namespace ptx

#endif  // NYBBLE_TESTS_PTX_TRANSLATOR_H_
