// The operations that treat each row alone: embedding, norm, gather, activation and rotation
// angles.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/packed_matrix.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/row_ops.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace nybble::cpu::HWY_NAMESPACE {
namespace {

void NormRow(const NormOp& op, int row) {
  const int cols = op.residual.cols;
  float* residual = op.residual.FloatRow(row);
  const float* addend = op.addend.data == nullptr ? nullptr : op.addend.FloatRow(row);
  float* out = op.out.FloatRow(row);

  Floats sum = hn::Zero(kF32);
  for (int i = 0; i < cols; i += kLanes) {
    Floats value = LoadUpTo(cols - i, residual + i);
    if (addend != nullptr) value = hn::Add(value, LoadUpTo(cols - i, addend + i));
    hn::StoreU(value, kF32, residual + i);
    sum = hn::Add(sum, value);
  }
  const Floats mean =
      hn::Set(kF32, op.kind == NormKind::kLayer ? hn::ReduceSum(kF32, sum) / cols : 0);

  Floats squares = hn::Zero(kF32);
  for (int i = 0; i < cols; i += kLanes) {
    const Floats centred = hn::IfThenElseZero(hn::FirstN(kF32, std::min(cols - i, kLanes)),
                                              hn::Sub(hn::LoadU(kF32, residual + i), mean));
    squares = hn::MulAdd(centred, centred, squares);
  }
  const Floats scale =
      hn::Set(kF32, 1 / std::sqrt(hn::ReduceSum(kF32, squares) / cols + op.epsilon));

  for (int i = 0; i < cols; i += kLanes) {
    Floats value = hn::Mul(hn::Sub(hn::LoadU(kF32, residual + i), mean), scale);
    value = hn::Mul(value, LoadUpTo(cols - i, op.weight.data + i));
    if (op.bias.data != nullptr) value = hn::Add(value, LoadUpTo(cols - i, op.bias.data + i));
    hn::StoreU(value, kF32, out + i);
  }
}

void AddSimd(const AddOp& op, const Context& context) {
  context.ForEachRow(op.sum.rows, op.sum.cols, [&](int row) {
    float* sum = op.sum.FloatRow(row);
    const float* addend = op.addend.FloatRow(row);
    for (int i = 0; i < op.sum.cols; i += kLanes) {
      hn::StoreU(hn::Add(hn::LoadU(kF32, sum + i), hn::LoadU(kF32, addend + i)), kF32, sum + i);
    }
  });
}

void NormSimd(const NormOp& op, const Context& context) {
  context.ForEachRow(op.residual.rows, op.residual.cols, [&](int row) { NormRow(op, row); });
}

void HeadNormSimd(const HeadNormOp& op, const Context& context) {
  const int size = op.heads.head_size;
  context.ForEachRow(op.qkv.rows, op.qkv.cols, [&](int row) {
    for (int head = 0; head < op.heads.query_heads + op.heads.kv_heads; ++head) {
      float* x = op.qkv.FloatRow(row) + head * size;
      const float* weight = head < op.heads.query_heads ? op.query_weight.data : op.key_weight.data;
      Floats squares = hn::Zero(kF32);
      for (int i = 0; i < size; i += kLanes) {
        const Floats value = LoadUpTo(size - i, x + i);
        squares = hn::MulAdd(value, value, squares);
      }
      const Floats scale =
          hn::Set(kF32, 1 / std::sqrt(hn::ReduceSum(kF32, squares) / size + op.epsilon));
      for (int i = 0; i < size; i += kLanes) {
        const Floats normed = hn::Mul(LoadUpTo(size - i, x + i), scale);
        StoreUpTo(size - i, hn::Mul(normed, LoadUpTo(size - i, weight + i)), x + i);
      }
    }
  });
}

// x times the normal distribution function, which formula 26.2.17 of Abramowitz and Stegun gives to
// 1e-7.
HWY_INLINE Floats ExactGelu(Floats x) {
  const Floats one = hn::Set(kF32, 1);
  const Floats t = hn::Div(one, hn::MulAdd(hn::Abs(x), hn::Set(kF32, 0.2316419F), one));
  Floats series = hn::Zero(kF32);
  for (const float term :
       {1.330274429F, -1.821255978F, 1.781477937F, -0.356563782F, 0.319381530F}) {
    series = hn::Mul(
        hn::Add(series, hn::Set(kF32, term * std::numbers::inv_sqrtpi / std::numbers::sqrt2)), t);
  }
  const Floats tail =
      hn::Mul(series, Exp2(hn::Mul(hn::Mul(x, x), hn::Set(kF32, -std::numbers::log2e / 2))));
  return hn::Mul(x, hn::IfNegativeThenElse(x, tail, hn::Sub(one, tail)));
}

// SiLU and the tanh GELU are x * sigmoid(y), as (1 + tanh(u)) / 2 is sigmoid(2u).
HWY_INLINE Floats Activated(Floats x, Activation activation) {
  if (activation == Activation::kGelu) return ExactGelu(x);
  Floats y = x;
  if (activation == Activation::kGeluTanh) {
    constexpr float kSlope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    y = hn::Mul(
        x, hn::MulAdd(hn::Mul(x, x), hn::Set(kF32, kSlope * 0.044715F), hn::Set(kF32, kSlope)));
  }
  const Floats exponent =
      hn::Min(hn::Mul(y, hn::Set(kF32, -std::numbers::log2e_v<float>)), hn::Set(kF32, 64));
  return hn::Div(x, hn::Add(hn::Set(kF32, 1), Exp2(exponent)));
}

void ActivateRow(const ActivateOp& op, int row) {
  const int cols = op.out.cols;
  const bool gated = op.in.cols != cols;
  const Activation activation = op.activation;
  const float* in = op.in.FloatRow(row);
  float* out = op.out.FloatRow(row);
  for (int i = 0; i < cols; i += kLanes) {
    Floats value = Activated(hn::LoadU(kF32, in + i), activation);
    if (gated) value = hn::Mul(value, LoadUpTo(cols - i, in + cols + i));
    hn::StoreU(value, kF32, out + i);
  }
}

void ActivateSimd(const ActivateOp& op, const Context& context) {
  context.ForEachRow(op.in.rows, op.in.cols, [&](int row) { ActivateRow(op, row); });
}

}  // namespace
}  // namespace nybble::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace nybble::cpu {
namespace {

void LookUp(const TableSlice& table, int id, std::span<float> out) {
  const int output = id - table.first_id;
  if (output >= 0 && output < table.matrix->spec().outputs) {
    static_cast<const PackedMatrix*>(table.matrix)->ReadRow(output, out.data());
  } else {
    std::ranges::fill(out, 0.0F);
  }
}

}  // namespace

void Embed(const EmbedOp& op, const Context& context) {
  const size_t cols = op.out.cols;
  context.pool.ParallelFor(op.out.rows, [&](int row, int thread) {
    const TokenRef token = op.rows.data[row];
    float* out = op.out.FloatRow(row);
    LookUp(op.tokens, op.history.Row(token.slot)[token.position], {out, cols});
    if (op.positions.matrix == nullptr) return;
    float* learned = reinterpret_cast<float*>(context.scratch) + thread * cols;
    LookUp(op.positions, token.position, {learned, cols});
    for (size_t i = 0; i < cols; ++i) out[i] += learned[i];
  });
}

size_t EmbedScratchBytes(const WorkLimits& limits, int threads) {
  return sizeof(float) * limits.linear_inputs * threads;
}

void Gather(const GatherOp& op, const Context& context) {
  context.ForEachRow(op.out.rows, op.out.cols, [&](int row) {
    const float* in = op.in.FloatRow(row);
    const float* divisors = op.divisors.data;
    float* out = op.out.FloatRow(row);
    for (const int32_t source : std::span(op.columns.data, op.columns.size)) {
      if (source == kPadding) {
        *out++ = 0;
      } else {
        *out++ = divisors == nullptr ? in[source] : in[source] / divisors[source];
      }
    }
  });
}

void Rotations(const RotationsOp& op, const Context& context) {
  const size_t pairs = op.frequencies.size;
  context.ForEachRow(op.out.rows, op.out.cols, [&](int row) {
    float* out = op.out.FloatRow(row);
    for (size_t i = 0; i < pairs; ++i) {
      // The angle is rounded to fp32, as it was in training.
      const float angle = static_cast<float>(op.rows.data[row].position) * op.frequencies.data[i];
      out[i] = op.scale * std::cos(angle);
      out[pairs + i] = op.scale * std::sin(angle);
    }
  });
}

HWY_EXPORT(AddSimd);
HWY_EXPORT(NormSimd);
HWY_EXPORT(HeadNormSimd);
HWY_EXPORT(ActivateSimd);

void Add(const AddOp& op, const Context& context) { HWY_DYNAMIC_DISPATCH(AddSimd)(op, context); }

void Norm(const NormOp& op, const Context& context) { HWY_DYNAMIC_DISPATCH(NormSimd)(op, context); }

void HeadNorm(const HeadNormOp& op, const Context& context) {
  HWY_DYNAMIC_DISPATCH(HeadNormSimd)(op, context);
}

void Activate(const ActivateOp& op, const Context& context) {
  HWY_DYNAMIC_DISPATCH(ActivateSimd)(op, context);
}

}  // namespace nybble::cpu
#endif  // HWY_ONCE
