// One request in progress, between the scheduler and a transport.
#ifndef NYBBLE_ROUTER_API_GENERATION_H_
#define NYBBLE_ROUTER_API_GENERATION_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "router/api/backlog.h"
#include "router/api/events.h"
#include "router/api/request.h"
#include "router/api/request_record.h"
#include "router/scheduler/admission_gate.h"
#include "router/scheduler/sequence_request.h"
#include "router/text/tokenizer.h"

namespace nybble {

enum class Delivery { kEachToken, kAtEnd };

struct Timings {
  std::chrono::nanoseconds validation{};
  std::chrono::nanoseconds queue{};
  std::chrono::nanoseconds inference{};
};

inline constexpr size_t kMaxUnreadBytes = size_t{256} << 20;

// Where requests go when they end. It must outlive the scheduler and the transports.
struct Audience {
  std::vector<RequestObserver*> observers;
  Backlog unread{kMaxUnreadBytes};
};

// Events wait here until the transport takes them, so the scheduler never waits for a client. A
// failure of one choice ends them all. Logs one line when it ends. Thread-safe.
class Generation : public std::enable_shared_from_this<Generation> {
 public:
  // `on_ready` says that Next has something new or, with kEachToken, that the request is accepted.
  // It is called on any thread, with no lock held, and must not block.
  Generation(Audience& audience, RequestContext context, Delivery delivery,
             std::function<void()> on_ready);

  // Whether it has passed every check and has its place in the queue.
  bool accepted() const { return accepted_.load(); }

  // The next event, nothing if none is ready, or after all events the error that ended them.
  absl::StatusOr<std::optional<TokenEvent>> Next();

  // Once it has finished.
  Timings timings();

  // Drops the waiting events and ends with `reason`. The scheduler follows within a step.
  void Cancel(absl::Status reason);
  bool cancelled() const { return cancelled_.load(); }

  // For the Engine. It adds every choice and accepts before the scheduler knows of any.
  std::shared_ptr<SequenceListener> AddChoice(const Tokenizer& tokenizer,
                                              const ValidRequest& request);
  void Accept(Ticket ticket);
  void Refuse(absl::Status error);

 private:
  class Choice;
  using Clock = RequestRecord::Clock;

  void Start();
  // Returns whether its choice goes on. `last` is the time of the choice's last token, if any.
  bool Push(TokenEvent event, std::optional<Clock::time_point>& last);
  void Fail(absl::Status error);
  void Flush();
  void Retire(const RequestRecord& record, size_t unread_bytes);

  bool ended() const { return record_.finish_reason.has_value() || !record_.error.ok(); }

  Audience& audience_;
  const Delivery delivery_;
  const std::function<void()> on_ready_;
  std::atomic<bool> accepted_ = false;
  std::atomic<bool> cancelled_ = false;

  std::mutex mutex_;  // Guards the rest.
  Ticket ticket_;     // Its place in the queue, and then in the backlog.
  std::deque<TokenEvent> events_;
  RequestRecord record_;
  int finished_choices_ = 0;
  bool retired_ = false;
};

}  // namespace nybble

#endif  // NYBBLE_ROUTER_API_GENERATION_H_
