// The flags that set a request's parameters.
#ifndef NYBBLE_CLI_CLIENT_GENERATE_FLAGS_H_
#define NYBBLE_CLI_CLIENT_GENERATE_FLAGS_H_

#include <vector>

#include "common/launch/command_line.h"
#include "nybble/types.h"

namespace nybble::cli {

// Between them, one flag for each field. They check only the type: the ranges are the server's to
// enforce.
std::vector<launch::Flag> ParameterFlags(Parameters& parameters);
std::vector<launch::Flag> GenerateOnlyFlags(Parameters& parameters);

std::vector<launch::Flag> ReasoningFlags(Chat& chat);

}  // namespace nybble::cli

#endif  // NYBBLE_CLI_CLIENT_GENERATE_FLAGS_H_
