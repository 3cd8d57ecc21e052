#include "cli/port_check.h"

#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <memory>
#include <string>

#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"

namespace nybble {
namespace {

// Returns 0 or errno.
int TryToBind(const addrinfo& address) {
  const int fd = socket(address.ai_family, address.ai_socktype | SOCK_CLOEXEC, 0);
  if (fd < 0) return errno;
  const int on = 1;  // The connections of a server that has just stopped do not hold its port.
  setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  const int error = bind(fd, address.ai_addr, address.ai_addrlen) == 0 ? 0 : errno;
  close(fd);
  return error;
}

}  // namespace

absl::Status CheckCanListen(std::string_view hostname, int port, std::string_view port_flag) {
  const auto bad_host = [&](std::string_view cause) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "cannot listen on \"%s\": %s; give --hostname an address of this machine, or 0.0.0.0",
        hostname, cause));
  };
  const std::string host(absl::StripSuffix(absl::StripPrefix(hostname, "["), "]"));
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  const int lookup = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &list);
  if (lookup != 0) return bad_host(gai_strerror(lookup));
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(list, freeaddrinfo);

  // "localhost" may name an IPv6 address on a machine without IPv6, so one success is enough.
  bool bound = false;
  int error = 0;
  for (const addrinfo* address = list; address != nullptr; address = address->ai_next) {
    error = TryToBind(*address);
    bound |= error == 0;
    if (error == EADDRINUSE || error == EACCES) {
      return absl::FailedPreconditionError(absl::StrFormat(
          "port %d on %s %s choose another with %s", port, hostname,
          error == EACCES ? "needs privileges;" : "is already in use; stop what listens there, or",
          port_flag));
    }
  }
  return bound ? absl::OkStatus() : bad_host(std::strerror(error));
}

}  // namespace nybble
