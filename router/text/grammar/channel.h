// The sockets between the router and the processes of nybble-grammar, and what passes over them.
//
// XGrammar runs only in those processes, so that neither a crash nor a grammar that takes for ever
// can harm the router. They form a tree. Each forks a child for every socket that it is sent, and
// ends when its own socket closes:
//
//   the vocabulary's   gets a Setup, the tokens' sizes and the tokens' bytes, and indexes them once
//   a grammar's        gets a format, and answers with an Outcome and then any error's text
//   a sequence's       gets the tokens since it last answered and then the drafts, again and again.
//                      It answers with a row for each position: whether the grammar is complete,
//                      and the mask's words. A draft that is not allowed ends the rows.

#ifndef NYBBLE_ROUTER_TEXT_GRAMMAR_CHANNEL_H_
#define NYBBLE_ROUTER_TEXT_GRAMMAR_CHANNEL_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace nybble::grammar {

inline constexpr int kInheritedSocket = 3;  // The descriptor of the first process's channel.

struct Setup {
  double max_compile_seconds = 0;  // Of processor time.
};

struct Outcome {
  absl::StatusCode code = absl::StatusCode::kOk;
  int32_t kibibytes = 0;  // Of the compiled grammar.
};

// One end of a Unix socket. A message is an array of plain values. Every call fails, and does not
// signal, once the other end has closed.
class Channel {
 public:
  explicit Channel(int socket = -1) : socket_(socket) {}
  Channel(Channel&& other) noexcept : socket_(std::exchange(other.socket_, -1)) {}
  Channel& operator=(Channel&& other) noexcept;
  ~Channel();

  // Both are closed if the process is out of descriptors.
  static std::pair<Channel, Channel> Pair();

  template <typename Values>
  bool Send(const Values& values) const {
    return SendBytes(std::as_bytes(std::span(values)));
  }

  template <typename Value>
  std::optional<std::vector<Value>> Receive(absl::Time deadline = absl::InfiniteFuture()) const {
    uint32_t bytes = 0;
    if (!Read(std::as_writable_bytes(std::span(&bytes, 1)), deadline) || bytes % sizeof(Value) != 0)
      return std::nullopt;
    std::vector<Value> values(bytes / sizeof(Value));
    if (!Read(std::as_writable_bytes(std::span(values)), deadline)) return std::nullopt;
    return values;
  }

  // Has the other end fork, and returns the channel to its child. Thread-safe. It blocks only
  // while a few hundred earlier calls have yet to be served.
  Channel Fork() const;

  // The other side of Fork. Returns in each child, as the channel to the router. The parent exits
  // when its own channel closes.
  Channel ServeForks() &&;

  // Waits until there is something to read, or the other end has closed.
  bool HasNews(absl::Time deadline) const;

  int socket() const { return socket_; }

 private:
  bool SendBytes(std::span<const std::byte> bytes) const;
  bool Write(std::span<const std::byte> bytes) const;
  bool Read(std::span<std::byte> bytes, absl::Time deadline) const;

  int socket_;
};

}  // namespace nybble::grammar

#endif  // NYBBLE_ROUTER_TEXT_GRAMMAR_CHANNEL_H_
