#include "router/stop_signal.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <cerrno>
#include <csignal>

#include "absl/log/check.h"

namespace nybble {
namespace {

int stop_event = -1;  // Never read, so it stays ready once written.

void OnStopSignal(int /*signal*/) {
  const int saved_errno = errno;
  eventfd_write(stop_event, 1);
  errno = saved_errno;
}

}  // namespace

void CatchStopSignals() {
  stop_event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  PCHECK(stop_event >= 0);
  std::signal(SIGTERM, OnStopSignal);
  std::signal(SIGINT, OnStopSignal);
}

bool AwaitStopSignal(absl::Duration timeout) {
  pollfd event{.fd = stop_event, .events = POLLIN};
  int ready = 0;
  do {
    ready = poll(&event, 1, static_cast<int>(absl::ToInt64Milliseconds(timeout)));
  } while (ready < 0 && errno == EINTR);
  return ready > 0;
}

}  // namespace nybble
