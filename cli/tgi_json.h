// Writes an answer as the JSON object that TGI's /generate returns with `details`.
#ifndef NYBBLE_CLI_TGI_JSON_H_
#define NYBBLE_CLI_TGI_JSON_H_

#include <string>

namespace nybble {
namespace v1 {
class GenerateResponse;
}  // namespace v1

// One line, without any control character.
std::string ToTgiJson(const v1::GenerateResponse& response);

}  // namespace nybble

#endif  // NYBBLE_CLI_TGI_JSON_H_
