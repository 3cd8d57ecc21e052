// Finds a busy port or a wrong host name before a model is downloaded and loaded.
#ifndef NYBBLE_CLI_PORT_CHECK_H_
#define NYBBLE_CLI_PORT_CHECK_H_

#include <string_view>

#include "absl/status/status.h"

namespace nybble {

// Errors name `port_flag` as the way to choose another port.
absl::Status CheckCanListen(std::string_view hostname, int port, std::string_view port_flag);

}  // namespace nybble

#endif  // NYBBLE_CLI_PORT_CHECK_H_
