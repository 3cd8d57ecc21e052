// The flags that set a request's parameters.
#ifndef NYBBLE_CLI_GENERATE_FLAGS_H_
#define NYBBLE_CLI_GENERATE_FLAGS_H_

#include <vector>

#include "common/program/command_line.h"
#include "nybble/types.h"

namespace nybble {

// Between them, one flag for each field. They check only the type: the ranges are the server's to
// enforce.
std::vector<Flag> ParameterFlags(Parameters& parameters);
std::vector<Flag> DetailFlags(Parameters& parameters);

}  // namespace nybble

#endif  // NYBBLE_CLI_GENERATE_FLAGS_H_
