// Runs a Batcher against the fake executor.
#ifndef NYBBLE_TESTS_ROUTER_SCHEDULER_RIG_H_
#define NYBBLE_TESTS_ROUTER_SCHEDULER_RIG_H_

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "common/protocol/capacity.h"
#include "common/protocol/pages.h"
#include "router/scheduler/batcher.h"
#include "tests/router/scheduler/fake_executor.h"
#include "tests/router/scheduler/recorder.h"

namespace nybble {

inline Capacity Fp16(int pages) {
  return {.slots = 4,
          .open_pages = pages,
          .max_step_tokens = 1000,
          .max_total_tokens = pages * kPageTokens};
}

inline Capacity Quantized(int open_pages, int sealed_pages) {
  return {.slots = 4,
          .open_pages = open_pages,
          .sealed_pages = sealed_pages,
          .seals_pages = true,
          .max_step_tokens = 1000,
          .max_total_tokens = (sealed_pages + 1) * kPageTokens};
}

// The scheduler's loop, one turn at a time.
struct Rig {
  Rig(const Capacity& capacity, int max_prefill_tokens, int max_drafts = 0)
      : executor(capacity), batcher(capacity, max_prefill_tokens, max_drafts) {}

  std::shared_ptr<Recorder> Add(scheduler::SequenceRequest request) {
    auto recorder = Record(request, executor.capacity());
    batcher.Add(std::move(request));
    return recorder;
  }

  // Returns false when idle.
  bool Turn(int max_in_flight = Executor::kMaxStepsInFlight) {
    batcher.DropCancelled();
    while (batcher.steps_in_flight() < max_in_flight) {
      SubmitMasks();
      std::optional<Step> step = batcher.PlanStep();
      if (!step) break;
      executor.Submit(*step);
      steps.push_back(*std::move(step));
    }
    if (batcher.steps_in_flight() == 0) return false;
    SubmitMasks();
    const bool on_host = steps[steps.size() - batcher.steps_in_flight()].reads_host_pages;
    if (absl::StatusOr<StepResult> result = executor.Collect(); result.ok()) {
      CHECK_OK(batcher.Apply(*std::move(result), on_host ? host_step_seconds : 1));
    } else {
      Restart(executor.capacity());
    }
    batcher.FlushListeners();
    return true;
  }

  void SubmitMasks() {
    if (const std::optional<StepMasks> masks = batcher.MakeMasks()) executor.SubmitMasks(*masks);
  }

  void Restart(const Capacity& capacity) {
    ++restarts;
    batcher.Rewind();
    executor.Restart(capacity);
    batcher.Reset(capacity);
  }

  void Drain() {
    while (Turn()) CHECK_LT(steps.size(), 100'000U) << "Some request starves";
  }

  std::vector<std::vector<int>> TokenCounts() const {
    std::vector<std::vector<int>> counts;
    for (const Step& step : steps) {
      counts.emplace_back();
      for (const SequenceStep& entry : step.sequences) counts.back().push_back(entry.token_count);
    }
    return counts;
  }

  FakeExecutor executor;
  scheduler::Batcher batcher;
  std::vector<Step> steps;
  double host_step_seconds = 1;
  int restarts = 0;
};

inline scheduler::SequenceRequest Cached(scheduler::SequenceRequest request) {
  request.cache_salt = "";
  return request;
}

using Counts = std::vector<std::vector<int>>;

}  // namespace nybble

#endif  // NYBBLE_TESTS_ROUTER_SCHEDULER_RIG_H_
