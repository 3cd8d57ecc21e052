#include "kernels/check/recurrent_layer.h"

#include <cmath>

namespace nybble::kernel_checks {
namespace {

// Each of an operation's inputs has a `stream` of its own, below 2.
Tensor NewTokenRows(Workbench& device, const std::vector<TokenRun>& runs, int cols, int stream) {
  constexpr int kFirstSeed = 100;  // Lower ones are the weights'.
  Values values;
  for (const TokenRun& run : runs) {
    for (int token = run.first_token; token < run.first_token + run.count; ++token) {
      const Values row = RandomValues(cols, kFirstSeed + 2 * token + stream);
      values.insert(values.end(), row.begin(), row.end());
    }
  }
  return device.NewTensor(values, cols);
}

}  // namespace

DeviceTable<float> NewStates(Workbench& device, int count, size_t floats) {
  const Tensor states = device.NewTensor(count, static_cast<int>(floats));
  return {static_cast<float*>(states.data), states.stride};
}

StateAccess NewStateAccess(Workbench& device, const std::vector<TokenRun>& runs,
                           DeviceTable<float> states) {
  std::vector<StateRun> state_runs;
  std::vector<StateStores> stores;
  for (const TokenRun& run : runs) {
    const auto first_row = static_cast<int>(stores.size());
    state_runs.push_back({first_row, run.count, run.from});
    stores.resize(first_row + run.count);
    stores.back().own = run.own;
    for (const auto& [token, state] : run.copies) {
      stores[first_row + token - run.first_token].copy = state;
    }
  }
  return {device.memory().NewCopy(state_runs), device.memory().NewCopy(stores), states};
}

ConvolveOp RandomConvolution(Workbench& device, const ConvolutionShape& shape) {
  return {.width = shape.width,
          .weights = device.memory().NewCopy(RandomValues(shape.width * shape.channels, 1, 0.5)),
          .bias = device.memory().NewCopy(RandomValues(shape.bias ? shape.channels : 0, 2)),
          .applies_silu = shape.applies_silu};
}

DeltaRuleOp RandomDeltaRule(Workbench& device, const DeltaHeads& heads) {
  Values decay_logs;
  for (int head = 0; head < heads.value_heads; ++head) {
    decay_logs.push_back(static_cast<float>(2 * head % 5 - 5));
  }
  return {.heads = heads,
          .decay_logs = device.memory().NewCopy(decay_logs),
          .decay_biases = device.memory().NewCopy(RandomValues(heads.value_heads, 1))};
}

RecurrentLayer::RecurrentLayer(Workbench& device, const RecurrenceShape& shape) : device_(device) {
  if (const auto* heads = std::get_if<DeltaHeads>(&shape)) {
    op_ = RandomDeltaRule(device, *heads);
    states_ = NewStates(device, kStates, heads->StateFloats());
    return;
  }
  const auto& convolution = std::get<ConvolutionShape>(shape);
  op_ = RandomConvolution(device, convolution);
  states_ =
      NewStates(device, kStates, ConvolveOp::StateFloats(convolution.width, convolution.channels));
  multiplies_ = convolution.multiplier;
}

Values RecurrentLayer::Step(const std::vector<TokenRun>& runs) {
  return device_.Read(std::visit([&](const auto& op) { return this->Enqueue(op, runs); }, op_));
}

// The inputs are column slices, and the two differ in their strides.
Tensor RecurrentLayer::Enqueue(ConvolveOp op, const std::vector<TokenRun>& runs) {
  const auto channels = static_cast<int>(op.weights.size / op.width);
  op.state = NewStateAccess(device_, runs, states_);
  op.in =
      NewTokenRows(device_, runs, kTensorAlignment + channels, 0).Cols(kTensorAlignment, channels);
  if (multiplies_) op.multiplier = NewTokenRows(device_, runs, channels, 1);
  op.out = device_.NewTensor(op.in.rows, channels);
  device_.Run(op);
  return op.out;
}

Tensor RecurrentLayer::Enqueue(DeltaRuleOp op, const std::vector<TokenRun>& runs) {
  op.state = NewStateAccess(device_, runs, states_);
  op.qkv = NewTokenRows(device_, runs, op.heads.channels(), 0);
  op.gates = NewTokenRows(device_, runs, 2 * op.heads.value_heads, 1);
  op.out = device_.NewTensor(op.qkv.rows, op.heads.value_heads * op.heads.value_size);
  device_.Run(op);
  return op.out;
}

Values RunMixedSteps(Workbench& device, const RecurrenceShape& shape) {
  const TokenRun padding = {.first_token = 900};
  const std::vector<std::vector<TokenRun>> steps = {
      {{0, 3, kNoState, 0, {{1, 1}}}, {100, 1, kNoState, 2}},
      {{200, 2, 1, 3}, {3, 35, 0, 0, {{3, 4}, {21, 5}, {37, 6}}}, {300, 1, 1, 7}, padding},
      {{38, 1, 0, 0},
       {101, 1, 2, 2},
       {202, 1, 3},
       {4, 1, 4},
       {22, 1, 5},
       {400, 1, 6},
       {301, 1, 7},
       {2, 1, 1},
       padding}};
  RecurrentLayer layer(device, shape);
  Values results;
  for (const std::vector<TokenRun>& runs : steps) {
    const Values step = layer.Step(runs);
    results.insert(results.end(), step.begin(), step.end());
  }
  return results;
}

}  // namespace nybble::kernel_checks
