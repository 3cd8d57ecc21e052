// Runs a convolution or a delta rule on random inputs, one step after another.
//
// The order of a state's floats is the back end's own, so a state is never read back. It shows in
// the results of the rows that start from it.

#ifndef NYBBLE_KERNELS_CHECK_RECURRENT_LAYER_H_
#define NYBBLE_KERNELS_CHECK_RECURRENT_LAYER_H_

#include <map>
#include <variant>
#include <vector>

#include "kernels/check/workbench.h"
#include "kernels/ops/recurrence.h"

namespace nybble::kernel_checks {

// The options are named as in ConvolveOp.
struct ConvolutionShape {
  int width = 0;
  int channels = 0;
  bool multiplier = false;
  bool bias = false;
  bool applies_silu = false;

  bool operator==(const ConvolutionShape&) const = default;
};

using RecurrenceShape = std::variant<ConvolutionShape, DeltaHeads>;

// One sequence's rows in a step. A token's number decides its inputs.
struct TokenRun {
  int first_token = 0;
  int count = 1;
  int from = kNoState;
  int own = kNoState;         // Gets the state after the last token.
  std::map<int, int> copies;  // For some tokens, where else the state after them goes.
};

// The states hold NaN until a step stores to them.
DeviceTable<float> NewStates(Workbench& device, int count, size_t floats);

StateAccess NewStateAccess(Workbench& device, const std::vector<TokenRun>& runs,
                           DeviceTable<float> states);

// Without their states, inputs and outputs. The heads forget at different rates, from a few rows to
// hundreds.
ConvolveOp RandomConvolution(Workbench& device, const ConvolutionShape& shape);
DeltaRuleOp RandomDeltaRule(Workbench& device, const DeltaHeads& heads);

class RecurrentLayer {
 public:
  static constexpr int kStates = 8;

  RecurrentLayer(Workbench& device, const RecurrenceShape& shape);

  // Returns [the tokens of all runs][outputs].
  Values Step(const std::vector<TokenRun>& runs);

 private:
  Tensor Enqueue(ConvolveOp op, const std::vector<TokenRun>& runs);
  Tensor Enqueue(DeltaRuleOp op, const std::vector<TokenRun>& runs);

  Workbench& device_;
  std::variant<ConvolveOp, DeltaRuleOp> op_;
  DeviceTable<float> states_;
  bool multiplies_ = false;
};

// Returns the results of three steps that use states in every way: short runs from zeros, a long
// run in place with copies on its way, two runs from one snapshot, padding, and decoding.
Values RunMixedSteps(Workbench& device, const RecurrenceShape& shape);

}  // namespace nybble::kernel_checks

#endif  // NYBBLE_KERNELS_CHECK_RECURRENT_LAYER_H_
