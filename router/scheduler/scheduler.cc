#include "router/scheduler/scheduler.h"

#include <optional>
#include <utility>

#include "absl/strings/str_format.h"

namespace nybble {

Scheduler::Scheduler(Executor& executor, const SchedulerOptions& options)
    : executor_(executor),
      gate_(options.max_concurrent_requests),
      batcher_(executor.capacity(), options.max_batch_prefill_tokens),
      load_(batcher_.load()),
      thread_([this] { Run(); }) {}

Scheduler::~Scheduler() {
  Stop(absl::UnavailableError("The server is stopping"));
  thread_.join();
}

absl::StatusOr<Ticket> Scheduler::Reserve(int sequences) {
  if (Ticket ticket = gate_.TryEnter(sequences)) return ticket;
  return absl::ResourceExhaustedError(absl::StrFormat(
      "Model is overloaded: %s%d requests are queued or running (--max-concurrent-requests)",
      sequences > 1 ? "with this one's sequences, more than " : "", gate_.places()));
}

absl::Status Scheduler::Submit(SequenceRequest request) {
  {
    const std::scoped_lock lock(mutex_);
    if (!status_.ok()) return status_;
    arrivals_.push_back(std::move(request));
    ++load_.queued;
  }
  wake_.notify_one();
  return absl::OkStatus();
}

void Scheduler::Stop(absl::Status reason) {
  const std::scoped_lock lock(mutex_);
  status_.Update(std::move(reason));
  wake_.notify_one();
}

absl::Status Scheduler::status() const {
  const std::scoped_lock lock(mutex_);
  return status_;
}

SchedulerLoad Scheduler::load() const {
  const std::scoped_lock lock(mutex_);
  return load_;
}

void Scheduler::Run() {
  while (TakeArrivals().ok()) {
    batcher_.DropCancelled();
    SubmitSteps();
    Publish();
    AwaitProgress();
  }
  batcher_.FailAll(status());
  Publish();
}

// Returns the status as of the moment it took them, so after an error there can be no more.
absl::Status Scheduler::TakeArrivals() {
  const std::scoped_lock lock(mutex_);
  for (SequenceRequest& request : arrivals_) batcher_.Add(std::move(request));
  arrivals_.clear();
  return status_;
}

void Scheduler::SubmitSteps() {
  while (batcher_.steps_in_flight() < Executor::kMaxStepsInFlight) {
    const std::optional<Step> step = batcher_.PlanStep();
    if (!step) return;
    if (batcher_.steps_in_flight() == 1) step_started_ = std::chrono::steady_clock::now();
    executor_.Submit(*step);
  }
}

// The load comes first, so that a client who has its last token sees its pages free.
void Scheduler::Publish() {
  {
    const std::scoped_lock lock(mutex_);
    load_ = batcher_.load();
    load_.queued += static_cast<int>(arrivals_.size());
  }
  batcher_.FlushListeners();
}

void Scheduler::AwaitProgress() {
  if (batcher_.steps_in_flight() == 0) {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [this] { return !arrivals_.empty() || !status_.ok(); });
    return;
  }
  absl::StatusOr<StepResult> result = executor_.Collect();
  const auto now = std::chrono::steady_clock::now();
  const std::chrono::duration<double> taken = now - std::exchange(step_started_, now);
  const absl::Status applied =
      result.ok() ? batcher_.Apply(*std::move(result), taken.count()) : result.status();
  if (!applied.ok()) Stop(absl::UnavailableError(applied.message()));
}

}  // namespace nybble
