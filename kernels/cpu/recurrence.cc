// Short convolutions, the gated delta rule, and the gates that follow them.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/recurrence.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace nybble::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Floats Sigmoid(Floats x) {
  const Floats one = hn::Set(kF32, 1);
  const Floats exponent =
      hn::Min(hn::Mul(x, hn::Set(kF32, -std::numbers::log2e_v<float>)), hn::Set(kF32, 64));
  const Floats sigmoid = hn::Div(one, hn::Add(one, Exp2(exponent)));
  return hn::IfThenElse(hn::IsNaN(x), x, sigmoid);
}

// `count` is a multiple of kLanes.
HWY_INLINE float SumOfSquares(const float* values, int count) {
  Floats squares = hn::Zero(kF32);
  for (int i = 0; i < count; i += kLanes) {
    const Floats value = hn::LoadU(kF32, values + i);
    squares = hn::MulAdd(value, value, squares);
  }
  return hn::ReduceSum(kF32, squares);
}

void GateRow(const GateOp& op, int row) {
  const float* weight = op.norm_weight.data;
  const int cols = op.values.cols;
  const int head_size = weight == nullptr ? cols : static_cast<int>(op.norm_weight.size);
  const float* gates = op.gates.FloatRow(row);
  for (int first = 0; first < cols; first += head_size) {
    const float* values = op.values.FloatRow(row) + first;
    float* out = op.out.FloatRow(row) + first;
    const float inverse_rms =
        weight == nullptr ? 1
                          : 1 / std::sqrt(SumOfSquares(values, head_size) / head_size + op.epsilon);
    for (int i = 0; i < head_size; i += kLanes) {
      const int left = head_size - i;
      const Floats gate =
          op.gates.cols == 1 ? hn::Set(kF32, *gates) : LoadUpTo(left, gates + first + i);
      Floats value = hn::Mul(LoadUpTo(left, values + i), hn::Set(kF32, inverse_rms));
      if (weight != nullptr) value = hn::Mul(value, hn::LoadU(kF32, weight + i));
      if (op.function != GateOp::Function::kSigmoid) value = hn::Mul(value, gate);
      if (op.function != GateOp::Function::kIdentity) value = hn::Mul(value, Sigmoid(gate));
      StoreUpTo(left, value, out + i);
    }
  }
}

void GateSimd(const GateOp& op, const Context& context) {
  context.ForEachRow(op.values.rows, op.values.cols, [&](int row) { GateRow(op, row); });
}

constexpr int kConvolvedChannels = 512;  // By one task.

// The state is [width - 1][channels], with the oldest row first.
void ConvolveChannels(const ConvolveOp& op, const StateRun& run, int first) {
  const int channels = op.in.cols;
  const int count = std::min(kConvolvedChannels, channels - first);
  const int kept = op.width - 1;
  // A ring of the last rows of x. Row t of the run lies at (t + kept) % width.
  HWY_ALIGN float ring[kMaxConvolutionWidth][kConvolvedChannels];
  for (int age = 0; age < kept; ++age) {
    if (run.from == kNoState) {
      std::fill_n(ring[age], count, 0.0F);
    } else {
      std::copy_n(op.state.states.Row(run.from) + age * channels + first, count, ring[age]);
    }
  }
  const float* weights = op.weights.data + first;
  for (int t = 0; t < run.row_count; ++t) {
    const int row = run.first_row + t;
    float* window[kMaxConvolutionWidth] = {};
    for (int tap = 0; tap <= kept; ++tap) window[tap] = ring[(t + tap) % op.width];
    const float* in = op.in.FloatRow(row) + first;
    const float* multiplier =
        op.multiplier.data == nullptr ? nullptr : op.multiplier.FloatRow(row) + first;
    float* out = op.out.FloatRow(row) + first;
    for (int i = 0; i < count; i += kLanes) {
      Floats x = hn::LoadU(kF32, in + i);
      if (multiplier != nullptr) x = hn::Mul(x, hn::LoadU(kF32, multiplier + i));
      hn::Store(x, kF32, window[kept] + i);
      Floats sum =
          op.bias.data == nullptr ? hn::Zero(kF32) : hn::LoadU(kF32, op.bias.data + first + i);
      for (int tap = 0; tap <= kept; ++tap) {
        sum = hn::MulAdd(hn::LoadU(kF32, weights + tap * channels + i),
                         hn::Load(kF32, window[tap] + i), sum);
      }
      hn::StoreU(op.applies_silu ? hn::Mul(sum, Sigmoid(sum)) : sum, kF32, out + i);
    }
    for (const int32_t id : {op.state.stores.data[row].own, op.state.stores.data[row].copy}) {
      for (int age = 0; age < kept && id != kNoState; ++age) {
        std::copy_n(window[age + 1], count, op.state.states.Row(id) + age * channels + first);
      }
    }
  }
}

void ConvolveSimd(const ConvolveOp& op, const Context& context) {
  const int parts = DivideUp(op.in.cols, kConvolvedChannels);
  context.pool.ParallelFor(static_cast<int>(op.state.runs.size) * parts, [&](int task, int) {
    ConvolveChannels(op, op.state.runs.data[task / parts], task % parts * kConvolvedChannels);
  });
}

// Normalizes a row's queries and keys, and turns its b and a into the step size and the decay.
void PrepareDeltaRow(const DeltaRuleOp& op, int row) {
  const DeltaHeads& heads = op.heads;
  for (int head = 0; head < 2 * heads.key_heads(); ++head) {
    float* x = op.qkv.FloatRow(row) + head * heads.key_size;
    const float divisor = head < heads.key_heads() ? heads.key_size : 1;
    const Floats scale = hn::Set(
        kF32, 1 / std::sqrt((SumOfSquares(x, heads.key_size) + kDeltaNormEpsilon) * divisor));
    for (int i = 0; i < heads.key_size; i += kLanes) {
      hn::StoreU(hn::Mul(hn::LoadU(kF32, x + i), scale), kF32, x + i);
    }
  }
  float* step_sizes = op.gates.FloatRow(row);
  float* decays = step_sizes + heads.value_heads;
  for (int head = 0; head < heads.value_heads; ++head) {
    step_sizes[head] = 1 / (1 + std::exp(-step_sizes[head]));
    const float a = decays[head] + op.decay_biases.data[head];
    const float softplus = std::max(a, 0.0F) + std::log1p(std::exp(-std::abs(a)));
    const float exponent = std::exp(op.decay_logs.data[head]) * softplus;
    // A smaller decay would fill the state with denormals, at a hundredfold cost.
    decays[head] = exponent > 40 ? 0 : std::exp(-exponent);
  }
}

// The columns of a head's state never meet, so each strip of them is advanced by itself. A strip of
// 128 keys takes at most 16 KiB, and stays in L1 through a whole chunk.
constexpr int kStripCols = std::min(kTensorAlignment, 4 * kLanes);
constexpr int kStripVectors = kStripCols / kLanes;
// Keys whose products go to separate sums, so that enough multiply-adds are independent.
constexpr int kKeysAtOnce = (kRegisters == 32 ? 8 : 4) / kStripVectors;

struct DeltaRow {
  const float* query;
  const float* key;
  const float* value;  // This and `out` are the strip's.
  float* out;
  float step_size;
  float decay;
};

using StripSums = Floats[kKeysAtOnce][kStripVectors];

HWY_INLINE void Clear(StripSums& sums) {
  for (auto& of_key : sums) std::fill_n(of_key, kStripVectors, hn::Zero(kF32));
}

HWY_INLINE Floats Total(const StripSums& sums, int vector) {
  Floats total = sums[0][vector];
  for (int j = 1; j < kKeysAtOnce; ++j) total = hn::Add(total, sums[j][vector]);
  return total;
}

// `before` and `after` are [key_size][kStripCols], and may be the same.
HWY_INLINE void AdvanceStrip(const DeltaRow& row, int key_size, const float* before, float* after) {
  StripSums sums;
  Clear(sums);
  for (int i = 0; i < key_size; i += kKeysAtOnce) {
    HWY_UNROLL(8)
    for (int n = 0; n < kKeysAtOnce * kStripVectors; ++n) {
      const int j = n / kStripVectors;
      Floats& sum = sums[j][n % kStripVectors];
      sum = hn::MulAdd(hn::LoadU(kF32, before + i * kStripCols + n * kLanes),
                       hn::Set(kF32, row.key[i + j]), sum);
    }
  }
  const Floats decay = hn::Set(kF32, row.decay);
  Floats changes[kStripVectors];
  for (int v = 0; v < kStripVectors; ++v) {
    const Floats error =
        hn::NegMulAdd(Total(sums, v), decay, hn::LoadU(kF32, row.value + v * kLanes));
    changes[v] = hn::Mul(error, hn::Set(kF32, row.step_size));
  }
  Clear(sums);
  for (int i = 0; i < key_size; i += kKeysAtOnce) {
    HWY_UNROLL(8)
    for (int n = 0; n < kKeysAtOnce * kStripVectors; ++n) {
      const int j = n / kStripVectors;
      const int v = n % kStripVectors;
      const int at = i * kStripCols + n * kLanes;
      const Floats entry = hn::MulAdd(changes[v], hn::Set(kF32, row.key[i + j]),
                                      hn::Mul(hn::LoadU(kF32, before + at), decay));
      hn::StoreU(entry, kF32, after + at);
      sums[j][v] = hn::MulAdd(entry, hn::Set(kF32, row.query[i + j]), sums[j][v]);
    }
  }
  for (int v = 0; v < kStripVectors; ++v) hn::StoreU(Total(sums, v), kF32, row.out + v * kLanes);
}

// The state is [strips][key_size][kStripCols], with the strips in the order of the outputs. A row
// that stores its state writes it there at once, so decoding reads and writes the state only once.
void RunStrip(const DeltaRuleOp& op, const StateRun& run, int strip) {
  const DeltaHeads& heads = op.heads;
  const int col = strip * kStripCols;
  const int head = col / heads.value_size;
  const int keys = heads.key_heads() * heads.key_size;
  const int floats = heads.key_size * kStripCols;
  const auto stored = [&](int32_t id) { return op.state.states.Row(id) + strip * floats; };

  HWY_ALIGN float unstored[kMaxDeltaKeySize * kStripCols];
  if (run.from == kNoState) std::fill_n(unstored, floats, 0.0F);
  const float* before = run.from == kNoState ? unstored : stored(run.from);
  for (int row = run.first_row; row < run.first_row + run.row_count; ++row) {
    const auto [own, copy] = op.state.stores.data[row];
    float* after = own == kNoState ? unstored : stored(own);
    const float* qkv = op.qkv.FloatRow(row);
    const float* query = qkv + heads.KeyHeadOf(head) * heads.key_size;
    const float* gates = op.gates.FloatRow(row) + head;
    AdvanceStrip({query, query + keys, qkv + 2 * keys + col, op.out.FloatRow(row) + col, gates[0],
                  gates[heads.value_heads]},
                 heads.key_size, before, after);
    if (copy != kNoState) std::copy_n(after, floats, stored(copy));
    before = after;
  }
}

void DeltaRuleSimd(const DeltaRuleOp& op, const Context& context) {
  context.ForEachRow(op.qkv.rows, op.qkv.cols, [&](int row) { PrepareDeltaRow(op, row); });
  const int strips = op.heads.value_heads * op.heads.value_size / kStripCols;
  context.pool.ParallelFor(static_cast<int>(op.state.runs.size) * strips, [&](int task, int) {
    RunStrip(op, op.state.runs.data[task / strips], task % strips);
  });
}

}  // namespace
}  // namespace nybble::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace nybble::cpu {

HWY_EXPORT(GateSimd);
HWY_EXPORT(ConvolveSimd);
HWY_EXPORT(DeltaRuleSimd);

void Gate(const GateOp& op, const Context& context) { HWY_DYNAMIC_DISPATCH(GateSimd)(op, context); }

void Convolve(const ConvolveOp& op, const Context& context) {
  HWY_DYNAMIC_DISPATCH(ConvolveSimd)(op, context);
}

void DeltaRule(const DeltaRuleOp& op, const Context& context) {
  HWY_DYNAMIC_DISPATCH(DeltaRuleSimd)(op, context);
}

}  // namespace nybble::cpu
#endif  // HWY_ONCE
