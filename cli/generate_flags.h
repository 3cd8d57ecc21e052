// The flags of `nybble generate` that set a request's parameters.
#ifndef NYBBLE_CLI_GENERATE_FLAGS_H_
#define NYBBLE_CLI_GENERATE_FLAGS_H_

#include <vector>

#include "common/program/command_line.h"

namespace nybble {
namespace v1 {
class Parameters;
}  // namespace v1

// One flag for each field. They check only the type: the ranges are the server's to enforce.
std::vector<Flag> ParameterFlags(v1::Parameters& parameters);

}  // namespace nybble

#endif  // NYBBLE_CLI_GENERATE_FLAGS_H_
