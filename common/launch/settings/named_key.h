// One of the keys with which clients may call a server.

#ifndef NYBBLE_COMMON_LAUNCH_SETTINGS_NAMED_KEY_H_
#define NYBBLE_COMMON_LAUNCH_SETTINGS_NAMED_KEY_H_

#include <string>

namespace nybble::launch {

struct NamedKey {
  std::string name;  // For logs and metrics. Several keys may share one.
  std::string secret;
};

}  // namespace nybble::launch

#endif  // NYBBLE_COMMON_LAUNCH_SETTINGS_NAMED_KEY_H_
