// What a program writes to standard error: its log, and the error that ends it.
#ifndef NYBBLE_COMMON_PROGRAM_LOGGING_H_
#define NYBBLE_COMMON_PROGRAM_LOGGING_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace nybble {

// Sends LOG to standard error as "TIME LEVEL process: message", one line each, from LOG_LEVEL up.
// VLOG(1) and the libraries' own messages show at the level debug. Call it once.
absl::Status SetUpLogging(std::string process);

// Writes "program: error: message" as one line, and returns the exit code for it.
int PrintError(std::string_view program, const absl::Status& status);

}  // namespace nybble

#endif  // NYBBLE_COMMON_PROGRAM_LOGGING_H_
