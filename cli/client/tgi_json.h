// Writes an answer as the JSON object that TGI's /generate returns with `details`.
#ifndef NYBBLE_CLI_CLIENT_TGI_JSON_H_
#define NYBBLE_CLI_CLIENT_TGI_JSON_H_

#include <string>

#include "nybble/types.h"

namespace nybble::cli {

// One line, without any control character. Any reasoning is in a further member, `reasoning`.
std::string ToTgiJson(const Response& response);

}  // namespace nybble::cli

#endif  // NYBBLE_CLI_CLIENT_TGI_JSON_H_
