#include "router/listen_address.h"

#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <system_error>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"

namespace nybble {
namespace {

std::string WithoutBrackets(std::string_view hostname) {
  return std::string(absl::StripSuffix(absl::StripPrefix(hostname, "["), "]"));
}

// Returns 0 or an errno.
int TryBind(const addrinfo& address) {
  const int fd = socket(address.ai_family, address.ai_socktype | SOCK_CLOEXEC, address.ai_protocol);
  if (fd < 0) return errno;
  const int on = 1;  // As servers do: a closed connection in TIME_WAIT does not hold the port.
  setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  const int error = bind(fd, address.ai_addr, address.ai_addrlen) == 0 ? 0 : errno;
  close(fd);
  return error;
}

}  // namespace

std::string ListenAddress::ToString() const {
  const std::string host = WithoutBrackets(hostname);
  return absl::StrContains(host, ':') ? absl::StrCat("[", host, "]:", port)
                                      : absl::StrCat(host, ":", port);
}

absl::Status CheckCanListen(const ListenAddress& address) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(WithoutBrackets(address.hostname).c_str(),
                                    absl::StrCat(address.port).c_str(), &hints, &first)) {
    return absl::InvalidArgumentError(
        absl::StrFormat("Cannot resolve --hostname %s: %s", address.hostname, gai_strerror(error)));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);

  // A name may have addresses that this machine lacks, such as ::1 without IPv6. One is enough.
  bool bound = false;
  int error = 0;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    error = TryBind(*entry);
    bound |= error == 0;
    if (error == EADDRINUSE) {
      return absl::UnavailableError(
          absl::StrFormat("Port %d on %s is already in use; choose another with %s", address.port,
                          address.hostname, address.port_flag));
    }
  }
  if (bound) return absl::OkStatus();
  return absl::UnavailableError(absl::StrFormat(
      "Cannot listen on %s (%s); change %s", address.ToString(),
      std::generic_category().message(error), error == EACCES ? address.port_flag : "--hostname"));
}

}  // namespace nybble
