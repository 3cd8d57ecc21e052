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
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "router/api/events.h"
#include "router/api/request.h"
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

// Events wait here until the transport takes them, so the scheduler never waits for a client. The
// request keeps its ticket until then, which bounds what clients that do not read can pile up. A
// failure of one choice ends them all. Logs one line when it ends. Thread-safe.
class Generation : public std::enable_shared_from_this<Generation> {
 public:
  // `on_ready` says that Next has something new or, with kEachToken, that the request is accepted.
  // It is called on any thread, with no lock held, and must not block.
  Generation(Delivery delivery, std::function<void()> on_ready);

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
  using Clock = std::chrono::steady_clock;

  void Start();
  bool Push(TokenEvent event);  // Returns whether its choice goes on.
  void Fail(absl::Status error);
  void Flush();

  bool ended() const { return finish_reason_.has_value() || !error_.ok(); }
  std::string LogLine() const;

  const uint64_t id_;
  const Delivery delivery_;
  const std::function<void()> on_ready_;
  std::atomic<bool> accepted_ = false;
  std::atomic<bool> cancelled_ = false;

  std::mutex mutex_;  // Guards the rest.
  Ticket ticket_;
  std::deque<TokenEvent> events_;
  int choices_ = 0;
  int finished_choices_ = 0;
  std::optional<FinishReason> finish_reason_;  // Of the last choice to finish.
  absl::Status error_;
  bool logged_ = false;

  int64_t prompt_tokens_ = 0;  // Both over all choices.
  int64_t generated_tokens_ = 0;
  Clock::time_point arrived_ = Clock::now();
  Clock::time_point queued_;
  std::optional<Clock::time_point> started_;
  Clock::time_point first_token_;
  Clock::time_point last_token_;
};

}  // namespace nybble

#endif  // NYBBLE_ROUTER_API_GENERATION_H_
