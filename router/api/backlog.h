// Bounds the memory of answers that are complete but unread.
#ifndef NYBBLE_ROUTER_API_BACKLOG_H_
#define NYBBLE_ROUTER_API_BACKLOG_H_

#include <cstddef>
#include <functional>
#include <memory>

#include "router/scheduler/admission_gate.h"

namespace nybble {

// Such an answer gives up its place in the queue for one here, so a client that does not read keeps
// nobody else out. Thread-safe.
class Backlog {
 public:
  explicit Backlog(size_t max_bytes);

  // While the others and this one together are too large, calls `drop` of the oldest of the others.
  // The caller must hold no lock that a `drop` takes. A ticket may outlive the backlog.
  Ticket Enter(size_t bytes, std::function<void()> drop);

  bool empty() const;

 private:
  struct State;

  size_t max_bytes_;
  std::shared_ptr<State> state_;
};

}  // namespace nybble

#endif  // NYBBLE_ROUTER_API_BACKLOG_H_
