// A TCP address to serve on.
#ifndef NYBBLE_ROUTER_LISTEN_ADDRESS_H_
#define NYBBLE_ROUTER_LISTEN_ADDRESS_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace nybble {

struct ListenAddress {
  std::string hostname;        // A name or an IP address. IPv6 may be in brackets.
  int port = 0;                // 0 takes any free one.
  std::string_view port_flag;  // The flag that changes `port`, for errors.

  // "HOST:PORT", with IPv6 in brackets.
  std::string ToString() const;
};

// Binds the address and lets it go. A server opens its port only once the model has loaded; this
// tells the user at once, and with the cause, that it will not be able to.
absl::Status CheckCanListen(const ListenAddress& address);

}  // namespace nybble

#endif  // NYBBLE_ROUTER_LISTEN_ADDRESS_H_
