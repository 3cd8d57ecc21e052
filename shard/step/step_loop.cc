#include "shard/step/step_loop.h"

#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

namespace nybble::step {
namespace {

// How often a running step is checked on while the next has yet to arrive.
constexpr auto kPollPeriod = std::chrono::microseconds(20);

bool AnswerOldest(StepRunner& runner, const StepChannel& channel) {
  const absl::StatusOr<StepResult> result = runner.Collect();
  if (result.ok()) {
    channel.answer(*result);
  } else {
    channel.fail(result.status());
  }
  return result.ok();
}

// Fails the channel if the message is not of the kind that is due.
bool Submit(const StepMessage& message, StepRunner& runner, const StepChannel& channel) {
  const auto* masks = std::get_if<StepMasks>(&message);
  if ((masks != nullptr) != runner.awaits_masks()) {
    channel.fail(absl::InternalError("the router sent a step or its masks out of turn"));
    return false;
  }
  masks != nullptr ? runner.SubmitMasks(*masks) : runner.Submit(std::get<Step>(message));
  return true;
}

// The messages received and not yet submitted, then an empty one for the end.
class Inbox {
 public:
  void Push(std::optional<StepMessage> step) {
    const std::scoped_lock lock(mutex_);
    steps_.push_back(std::move(step));
    arrived_.notify_one();
  }

  bool ArrivesSoon() {
    std::unique_lock lock(mutex_);
    return arrived_.wait_for(lock, kPollPeriod, [this] { return !steps_.empty(); });
  }

  std::optional<StepMessage> Pop() {
    std::unique_lock lock(mutex_);
    arrived_.wait(lock, [this] { return !steps_.empty(); });
    std::optional<StepMessage> step = std::move(steps_.front());
    steps_.pop_front();
    return step;
  }

 private:
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<std::optional<StepMessage>> steps_;
};

}  // namespace

void RunStepsInTurn(StepRunner& runner, const StepChannel& channel) {
  while (const std::optional<StepMessage> message = channel.receive()) {
    if (!Submit(*message, runner, channel)) return;
    if (!runner.awaits_masks() && !AnswerOldest(runner, channel)) return;
  }
}

void RunStepsAhead(StepRunner& runner, const StepChannel& channel) {
  Inbox inbox;
  const std::jthread receiver([&] {
    while (std::optional<StepMessage> step = channel.receive()) inbox.Push(std::move(step));
    inbox.Push(std::nullopt);
  });
  while (true) {
    const int running = runner.steps_in_flight();
    const bool awaits_masks = runner.awaits_masks();
    // The router makes a step's masks from the answer to the step before.
    if (running == Executor::kMaxStepsInFlight ||
        (running > 0 && !awaits_masks && runner.OldestHasEnded())) {
      if (!AnswerOldest(runner, channel)) return;
    } else if (running == 0 || awaits_masks || inbox.ArrivesSoon()) {
      const std::optional<StepMessage> message = inbox.Pop();
      if (!message) return;
      // Submitting a step without a graph takes nearly as long as running it. That would delay the
      // answer to the running step, so the answer goes first.
      const auto* step = std::get_if<Step>(&*message);
      const bool is_slow = step != nullptr && !awaits_masks && !runner.IsOneLaunch(*step);
      if (is_slow && running > 0 && !AnswerOldest(runner, channel)) return;
      if (!Submit(*message, runner, channel)) return;
    }
  }
}

}  // namespace nybble::step
