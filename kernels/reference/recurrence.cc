#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "kernels/reference/ops.h"

namespace nybble::reference {
namespace {

double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double Softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }

// Calls advance(row, state) for each row, with the state that the row before it has left.
template <typename Advance>
void ForEachRow(const StateAccess& access, size_t state_floats, Advance advance) {
  for (const StateRun& run : std::span(access.runs.data, access.runs.size)) {
    std::vector<float> state(state_floats);
    if (run.from != kNoState) std::copy_n(access.states.Row(run.from), state_floats, state.begin());
    for (int row = run.first_row; row < run.first_row + run.row_count; ++row) {
      advance(row, state);
      for (const int32_t id : {access.stores.data[row].own, access.stores.data[row].copy}) {
        if (id != kNoState) std::ranges::copy(state, access.states.Row(id));
      }
    }
  }
}

std::vector<double> Normalized(const float* values, int size, double length) {
  std::vector<double> result(values, values + size);
  double squares = kDeltaNormEpsilon;
  for (const double value : result) squares += value * value;
  for (double& value : result) value *= length / std::sqrt(squares);
  return result;
}

// `state` is the head's, as [key_size][value_size].
void AdvanceHead(const DeltaRuleOp& op, int row, int head, float* state) {
  const DeltaHeads& heads = op.heads;
  const int keys = heads.key_heads() * heads.key_size;
  const float* of_key_head = op.qkv.FloatRow(row) + heads.KeyHeadOf(head) * heads.key_size;
  const std::vector<double> query =
      Normalized(of_key_head, heads.key_size, 1 / std::sqrt(heads.key_size));
  const std::vector<double> key = Normalized(of_key_head + keys, heads.key_size, 1);
  const float* value = op.qkv.FloatRow(row) + 2 * keys + head * heads.value_size;
  const float* gates = op.gates.FloatRow(row);
  const double rate = std::exp(double{op.decay_logs.data[head]});
  const double decay = std::exp(
      -rate * Softplus(double{gates[heads.value_heads + head]} + op.decay_biases.data[head]));

  for (int col = 0; col < heads.value_size; ++col) {
    double recalled = 0;
    for (int i = 0; i < heads.key_size; ++i) {
      recalled += decay * state[i * heads.value_size + col] * key[i];
    }
    const double change = Sigmoid(gates[head]) * (value[col] - recalled);
    double out = 0;
    for (int i = 0; i < heads.key_size; ++i) {
      float& entry = state[i * heads.value_size + col];
      entry = static_cast<float>(decay * entry + key[i] * change);
      out += entry * query[i];
    }
    op.out.FloatRow(row)[head * heads.value_size + col] = static_cast<float>(out);
  }
}

}  // namespace

void Run(const GateOp& op) {
  const int cols = op.values.cols;
  const bool norms = op.norm_weight.data != nullptr;
  const int head_size = norms ? static_cast<int>(op.norm_weight.size) : cols;
  for (int row = 0; row < op.values.rows; ++row) {
    const float* values = op.values.FloatRow(row);
    for (int first = 0; first < cols; first += head_size) {
      double squares = 0;
      for (const double value : std::span(values + first, head_size)) squares += value * value;
      const double inverse_rms = 1 / std::sqrt(squares / head_size + op.epsilon);
      for (int col = first; col < first + head_size; ++col) {
        const double gate = op.gates.FloatRow(row)[op.gates.cols == 1 ? 0 : col];
        double value = values[col];
        if (norms) value *= inverse_rms * op.norm_weight.data[col - first];
        if (op.function != GateOp::Function::kSigmoid) value *= gate;
        if (op.function != GateOp::Function::kIdentity) value *= Sigmoid(gate);
        op.out.FloatRow(row)[col] = static_cast<float>(value);
      }
    }
  }
}

void Run(const ConvolveOp& op) {
  const int channels = op.in.cols;
  const auto advance = [&](int row, std::vector<float>& window) {  // [rows][channels], oldest first
    for (int channel = 0; channel < channels; ++channel) {
      const float factor = op.multiplier.data == nullptr ? 1 : op.multiplier.FloatRow(row)[channel];
      window.push_back(op.in.FloatRow(row)[channel] * factor);
    }
    for (int channel = 0; channel < channels; ++channel) {
      double sum = op.bias.data == nullptr ? 0 : op.bias.data[channel];
      for (int at = channel; at < op.width * channels; at += channels) {
        sum += double{op.weights.data[at]} * window[at];
      }
      op.out.FloatRow(row)[channel] =
          static_cast<float>(op.applies_silu ? sum * Sigmoid(sum) : sum);
    }
    window.erase(window.begin(), window.begin() + channels);
  };
  ForEachRow(op.state, ConvolveOp::StateFloats(op.width, channels), advance);
}

void Run(const DeltaRuleOp& op) {
  const size_t head_floats = op.heads.StateFloats() / op.heads.value_heads;
  ForEachRow(op.state, op.heads.StateFloats(), [&](int row, std::vector<float>& state) {
    for (int head = 0; head < op.heads.value_heads; ++head) {
      AdvanceHead(op, row, head, &state[head * head_floats]);
    }
  });
}

}  // namespace nybble::reference
