// Writes an answer as the JSON object that TGI's /generate returns with `details`.
#ifndef NYBBLE_CLI_TGI_JSON_H_
#define NYBBLE_CLI_TGI_JSON_H_

#include <string>

#include "nybble/types.h"

namespace nybble {

// One line, without any control character.
std::string ToTgiJson(const Response& response);

}  // namespace nybble

#endif  // NYBBLE_CLI_TGI_JSON_H_
