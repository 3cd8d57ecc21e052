// Reads the prompt that a user pipes in, or the schema or grammar that they have saved.
#ifndef NYBBLE_CLI_CLIENT_PROMPT_H_
#define NYBBLE_CLI_CLIENT_PROMPT_H_

#include <istream>
#include <string>

#include "absl/status/statusor.h"

namespace nybble::cli {

// Leaves out what editors and `echo` add: a byte-order mark, the CR of each CRLF, and one final
// line end.
absl::StatusOr<std::string> ReadPrompt(std::istream& input);

}  // namespace nybble::cli

#endif  // NYBBLE_CLI_CLIENT_PROMPT_H_
