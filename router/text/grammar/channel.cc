#include "router/text/grammar/channel.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "absl/time/clock.h"

namespace nybble::grammar {
namespace {

// For a process that has stopped reading.
constexpr absl::Duration kMaxWaitToFork = absl::Seconds(10);

// A byte with room for one descriptor beside it.
struct SocketMessage {
  SocketMessage() = default;
  SocketMessage(const SocketMessage&) = delete;
  SocketMessage& operator=(const SocketMessage&) = delete;

  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control = {};
  msghdr header{.msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = control.size()};
};

}  // namespace

Channel& Channel::operator=(Channel&& other) noexcept {
  std::swap(socket_, other.socket_);
  return *this;
}

Channel::~Channel() {
  if (socket_ >= 0) close(socket_);
}

std::pair<Channel, Channel> Channel::Pair() {
  std::array<int, 2> sockets = {};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets.data()) != 0) sockets.fill(-1);
  return {Channel(sockets[0]), Channel(sockets[1])};
}

// If sending fails, the other end closes here, which the caller then finds.
Channel Channel::Fork() const {
  auto [ours, theirs] = Pair();
  SocketMessage message;
  cmsghdr* control = CMSG_FIRSTHDR(&message.header);
  control->cmsg_level = SOL_SOCKET;
  control->cmsg_type = SCM_RIGHTS;
  control->cmsg_len = CMSG_LEN(sizeof(int));
  std::memcpy(CMSG_DATA(control), &theirs.socket_, sizeof(int));
  const timeval wait = absl::ToTimeval(kMaxWaitToFork);
  setsockopt(socket_, SOL_SOCKET, SO_SNDTIMEO, &wait, sizeof(wait));
  TEMP_FAILURE_RETRY(sendmsg(socket_, &message.header, MSG_NOSIGNAL));
  return std::move(ours);
}

Channel Channel::ServeForks() && {
  const Channel parents = std::move(*this);
  while (true) {
    SocketMessage message;
    if (TEMP_FAILURE_RETRY(recvmsg(parents.socket_, &message.header, 0)) <= 0) _exit(0);
    const cmsghdr* control = CMSG_FIRSTHDR(&message.header);
    if (control == nullptr) continue;
    Channel childs;
    std::memcpy(&childs.socket_, CMSG_DATA(control), sizeof(int));
    if (fork() == 0) return childs;
  }
}

bool Channel::HasNews(absl::Time deadline) const {
  pollfd watched{.fd = socket_, .events = POLLIN};
  const timespec wait = absl::ToTimespec(std::max(deadline - absl::Now(), absl::ZeroDuration()));
  return socket_ < 0 || TEMP_FAILURE_RETRY(ppoll(&watched, 1, &wait, nullptr)) != 0;
}

// In one piece, so that the other end wakes once.
bool Channel::SendBytes(std::span<const std::byte> bytes) const {
  const auto size = static_cast<uint32_t>(bytes.size());
  std::vector<std::byte> message(sizeof(size) + bytes.size());
  std::memcpy(message.data(), &size, sizeof(size));
  std::ranges::copy(bytes, message.begin() + sizeof(size));
  return Write(message);
}

bool Channel::Write(std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t sent =
        TEMP_FAILURE_RETRY(send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL));
    if (sent <= 0) return false;
    bytes = bytes.subspan(sent);
  }
  return true;
}

bool Channel::Read(std::span<std::byte> bytes, absl::Time deadline) const {
  while (!bytes.empty()) {
    if (deadline != absl::InfiniteFuture() && !HasNews(deadline)) return false;
    const ssize_t got = TEMP_FAILURE_RETRY(recv(socket_, bytes.data(), bytes.size(), 0));
    if (got <= 0) return false;
    bytes = bytes.subspan(got);
  }
  return true;
}

}  // namespace nybble::grammar
