// One request in progress, between the scheduler and a transport.
#ifndef NYBBLE_ROUTER_API_GENERATION_H_
#define NYBBLE_ROUTER_API_GENERATION_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "router/api/events.h"
#include "router/api/output_decoder.h"
#include "router/scheduler/admission_gate.h"
#include "router/scheduler/sequence_request.h"

namespace nybble {

enum class Delivery { kEachToken, kAtEnd };

// Events wait here until the transport takes them, so the scheduler never waits for a client. The
// request keeps its ticket until then, which bounds what clients that do not read can pile up.
// Logs one line when it ends. Thread-safe.
class Generation final : public SequenceListener {
 public:
  // `on_ready` says that Next has something new. It is called on any thread, with no lock held, and
  // must not block.
  Generation(Delivery delivery, std::function<void()> on_ready);

  // The next event, nothing if none is ready, or after all events the error that ended them.
  absl::StatusOr<std::optional<TokenEvent>> Next();

  // Drops the waiting events and ends with `reason`. The scheduler follows within a step.
  void Cancel(absl::Status reason);

  // For the Engine, before the scheduler knows of the request.
  void Refuse(absl::Status error);
  void Accept(const Tokenizer& tokenizer, const ValidRequest& request, Ticket ticket);

  bool cancelled() const override { return cancelled_.load(); }
  void OnStart() override;
  void OnPromptToken(ScoredToken token) override;
  bool OnToken(ScoredToken token) override;
  void OnError(absl::Status error) override;
  void Flush() override;

 private:
  using Clock = std::chrono::steady_clock;

  bool ended() const { return finish_reason_.has_value() || !error_.ok(); }
  std::string LogLine() const;

  const uint64_t id_;
  const Delivery delivery_;
  const std::function<void()> on_ready_;
  std::optional<OutputDecoder> decoder_;  // After Accept, belongs to the scheduler's thread.
  std::atomic<bool> cancelled_ = false;

  std::mutex mutex_;  // Guards the rest.
  Ticket ticket_;
  std::deque<TokenEvent> events_;
  std::optional<FinishReason> finish_reason_;
  absl::Status error_;
  bool logged_ = false;

  int prompt_tokens_ = 0;
  int generated_tokens_ = 0;
  Clock::time_point arrived_ = Clock::now();
  std::optional<Clock::time_point> started_;
  Clock::time_point first_token_;
  Clock::time_point last_token_;
};

}  // namespace nybble

#endif  // NYBBLE_ROUTER_API_GENERATION_H_
