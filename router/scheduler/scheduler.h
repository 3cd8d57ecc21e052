// The thread that keeps the shards busy.
#ifndef NYBBLE_ROUTER_SCHEDULER_SCHEDULER_H_
#define NYBBLE_ROUTER_SCHEDULER_SCHEDULER_H_

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/executor.h"
#include "router/scheduler/admission_gate.h"
#include "router/scheduler/batcher.h"
#include "router/scheduler/sequence_request.h"

namespace nybble {

struct SchedulerOptions {
  int max_concurrent_requests = 128;  // Queued plus running.
  int max_batch_prefill_tokens = 512;
  int speculate = 0;
  std::chrono::seconds step_timeout{120};
  std::function<void(const StepReport&)> on_step;  // On the scheduler's thread.
};

// Runs a Batcher against an Executor on a thread of its own, which sleeps when there is no work.
// Every method is thread-safe. After an error of the executor, requests wait for it to recover and
// then go on. If it cannot, the scheduler stops, as after Stop, with UNAVAILABLE.
class Scheduler {
 public:
  // `executor` must outlive this object.
  Scheduler(Executor& executor, const SchedulerOptions& options);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;

  // Stops, and waits for the step being collected.
  ~Scheduler();

  int places() const { return gate_.places(); }

  // Places for a request's sequences, or RESOURCE_EXHAUSTED. They are taken before the prompt is
  // tokenized, so that they bound that work too.
  absl::StatusOr<Ticket> Reserve(int sequences = 1);

  // Queues a request that has a ticket. Once stopped, returns the reason and calls no listener.
  absl::Status Submit(SequenceRequest request);

  // From now on, Reserve gives UNAVAILABLE.
  void Drain();
  bool idle() const { return gate_.empty(); }

  // Fails every request with `reason`, as soon as the executor returns. The first reason stands.
  void Stop(absl::Status reason);

  // OK, or why it has stopped.
  absl::Status status() const;

  // OK, or why new requests had better go to another server.
  absl::Status readiness() const;

  SchedulerLoad load() const;

 private:
  using Clock = std::chrono::steady_clock;

  void Run();
  absl::Status TakeArrivals();
  void SubmitSteps();
  void Publish();
  absl::Status AwaitProgress();
  void Recover(const absl::Status& cause);

  Executor& executor_;
  const SchedulerOptions options_;
  AdmissionGate gate_;
  Batcher batcher_;  // This and the next two belong to the thread.
  Clock::time_point step_started_;
  int64_t restarts_ = 0;

  // A standard mutex, because ThreadSanitizer cannot see into the prebuilt Abseil.
  mutable std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<SequenceRequest> arrivals_;
  absl::Status status_;
  bool draining_ = false;
  bool recovering_ = false;
  std::optional<Clock::time_point> step_due_;
  SchedulerLoad load_;

  std::thread thread_;
};

}  // namespace nybble

#endif  // NYBBLE_ROUTER_SCHEDULER_SCHEDULER_H_
