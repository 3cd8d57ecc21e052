// Prints answers on standard output, and their reasoning on standard error.

#ifndef NYBBLE_CLI_CLIENT_PRINTING_H_
#define NYBBLE_CLI_CLIENT_PRINTING_H_

#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "nybble/client.h"

namespace nybble::cli {

// On standard output, exactly.
absl::Status Print(std::string_view text);

// These two end the answer with a line end. A terminal is shown control characters as escapes.

absl::Status PrintResponse(const Response& response);

// Prints the chunks as they come. Appends their text and reasoning to `said`, also if the stream
// fails.
absl::StatusOr<Response> PrintStream(Stream stream, Message& said);

}  // namespace nybble::cli

#endif  // NYBBLE_CLI_CLIENT_PRINTING_H_
