// Feeds a stream of steps to a step runner. It knows no transport.
#ifndef NYBBLE_SHARD_STEP_STEP_LOOP_H_
#define NYBBLE_SHARD_STEP_STEP_LOOP_H_

#include <functional>
#include <optional>
#include <variant>

#include "absl/status/status.h"
#include "common/protocol/step.h"
#include "shard/step/step_runner.h"

namespace nybble::step {

using StepMessage = std::variant<Step, StepMasks>;

struct StepChannel {
  std::function<std::optional<StepMessage>()> receive;  // Blocks. Nothing means the end.
  std::function<void(const StepResult&)> answer;
  // Reports an error, after which `receive` comes to its end.
  std::function<void(const absl::Status&)> fail;
};

// One step at a time, all on the calling thread, which the CPU back end computes on.
void RunStepsInTurn(StepRunner& runner, const StepChannel& channel);

// For an accelerator: a second thread receives, and each step is enqueued as soon as it arrives,
// while the one before it runs.
void RunStepsAhead(StepRunner& runner, const StepChannel& channel);

}  // namespace nybble::step

#endif  // NYBBLE_SHARD_STEP_STEP_LOOP_H_
