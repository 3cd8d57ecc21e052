#include "kernels/cuda/row_kernels.h"
#include "kernels/cuda/thread_tools.cuh"
#include "kernels/ops/banks.h"

namespace nybble::cuda {
namespace {

constexpr int kMaxThreads = 1024;

NYBBLE_DEVICE int Row() { return static_cast<int>(blockIdx.x); }

// The scale of a row of a linear's input, given its largest magnitude. It is 1 if the row fits
// fp16.
NYBBLE_DEVICE float RowScaleFor(float largest) {
  constexpr uint32_t kExponentBits = 0x7F800000;
  const bool misfits =
      (largest > 0x1p15F && largest < INFINITY) || (largest < 0x1p-6F && largest > 0x1p-100F);
  return misfits ? __uint_as_float(__float_as_uint(largest) & kExponentBits) * 0x1p-8F : 1;
}

// Writes this block's row of a linear's input: compute(col), as fp16 times a power of two. Nearly
// every row fits fp16 as it is, so we assume that, and write it again only if it did not.
template <int kBatch, typename Compute>
NYBBLE_DEVICE void WriteScaledRow(const Tensor& out, Compute compute) {
  Half* halves = RowOf<Half>(out, Row());
  float largest = 0;
  ForEachInBlock<kBatch>(out.cols, compute, [&](int col, float value) {
    largest = fmaxf(largest, fabsf(value));
    halves[col] = ToHalf(value);
  });

  const float scale = RowScaleFor(ReduceBlock(largest, Max()));
  if (scale != 1) {
    const float inverse = 1 / scale;
    ForEachInBlock<kBatch>(out.cols, compute,
                           [&](int col, float value) { halves[col] = ToHalf(value * inverse); });
  }
  if (Thread() == 0) out.row_scales[Row()] = scale;
}

// What a NormOp multiplies this block's row of the addend by, apart from its weight.
NYBBLE_DEVICE float AddendFactor(const NormOp& op) {
  if (op.addend.data == nullptr || op.addend_weight.data == nullptr) return op.addend_scale;
  const float* addend = RowOf<float>(op.addend, Row());
  float squares = 0;
  ForEachInBlock<4>(
      op.residual.cols, [&](int col) { return addend[col]; },
      [&](int, float value) { squares += value * value; });
  return op.addend_scale *
         rsqrtf(ReduceBlock(squares, Sum()) / op.residual.cols + op.addend_epsilon);
}

__global__ void __launch_bounds__(kMaxThreads, 1) Norm(const __grid_constant__ NormOp op) {
  WaitForPriorKernel();
  float* x = RowOf<float>(op.residual, Row());
  const float* addend = op.addend.data == nullptr ? nullptr : RowOf<float>(op.addend, Row());
  const int cols = op.residual.cols;
  const float addend_factor = AddendFactor(op);
  const float residual_scale =
      addend == nullptr || op.residual_scale.data == nullptr ? 1 : *op.residual_scale.data;
  const bool from_zero = addend != nullptr && op.starts_from_zero;
  float sum = 0;
  float squares = 0;
  ForEachInBlock<4>(
      cols,
      [&](int col) {
        const float added = addend == nullptr ? 0 : addend[col];
        const float weight = op.addend_weight.data == nullptr ? 1 : op.addend_weight.data[col];
        return ((from_zero ? 0 : x[col]) + added * addend_factor * weight) * residual_scale;
      },
      [&](int col, float value) {
        x[col] = value;
        sum += value;
        squares += value * value;
      });
  if (op.out.data == nullptr) return;
  if (op.kind == NormKind::kNone) return WriteScaledRow<4>(op.out, [&](int col) { return x[col]; });

  float mean = 0;
  if (op.kind == NormKind::kLayer) {
    mean = ReduceBlock(sum, Sum()) / cols;
    squares = 0;
    ForEachInBlock<4>(
        cols, [&](int col) { return x[col] - mean; },
        [&](int, float deviation) { squares += deviation * deviation; });
  }
  const float factor = rsqrtf(ReduceBlock(squares, Sum()) / cols + op.epsilon);
  WriteScaledRow<4>(op.out, [&](int col) {
    const float bias = op.bias.data == nullptr ? 0 : op.bias.data[col];
    return (x[col] - mean) * factor * op.weight.data[col] + bias;
  });
}

// A warp takes a head.
__global__ void __launch_bounds__(kMaxThreads, 1) HeadNorm(const __grid_constant__ HeadNormOp op) {
  WaitForPriorKernel();
  const int size = op.heads.head_size;
  for (int head = Warp(); head < op.NormalizedHeads(); head += WarpCount()) {
    float* x = RowOf<float>(op.qkv, Row()) + head * size;
    const float* weight = op.WeightOf(head);
    float squares = 0;
    for (int i = Lane(); i < size; i += kWarpLanes) squares += x[i] * x[i];
    const float factor = rsqrtf(ReduceLanes(squares, Sum()) / size + op.epsilon);
    for (int i = Lane(); i < size; i += kWarpLanes) {
      x[i] *= factor * (weight == nullptr ? 1 : weight[i]);
    }
  }
}

__global__ void __launch_bounds__(kMaxThreads, 1) Gather(const __grid_constant__ GatherOp op) {
  WaitForPriorKernel();
  const int member = op.members.data == nullptr ? 0 : op.members.data[Row()];
  if (member == kNoMember) return;
  const int32_t* columns = op.columns.data + member * op.out.cols;
  const int in_row = Row() / (op.out.rows / op.in.rows);
  const Half* in = RowOf<Half>(op.in, in_row);
  const float scale = op.in.row_scales[in_row];
  WriteScaledRow<4>(op.out, [&](int col) {
    const int source = columns[col];
    if (source == kPadding) return 0.0F;
    const float value = ToFloat(in[source]) * scale;
    return op.divisors.data == nullptr ? value : __fdividef(value, op.divisors.data[source]);
  });
}

// SiLU and the tanh GELU are x * sigmoid(something), because (1 + tanh(y)) / 2 = sigmoid(2y).
NYBBLE_DEVICE float Activated(float x, Activation activation) {
  constexpr float kRootOfAHalf = 0.707106781F;
  if (activation == Activation::kGelu) return x / 2 * (1 + erff(kRootOfAHalf * x));
  constexpr float kTwiceRootOfTwoOverPi = 1.59576912F;
  const float gate =
      activation == Activation::kSilu ? x : kTwiceRootOfTwoOverPi * x * (1 + 0.044715F * x * x);
  return __fdividef(x, 1 + Exp2(-kLog2E * gate));
}

// NaN stays NaN.
NYBBLE_DEVICE float ClampedSilu(float gate, float up) {
  if (gate > kClampedSiluLimit) gate = kClampedSiluLimit;
  return __fdividef(gate, 1 + Exp2(-kLog2E * kClampedSiluSlope * gate)) *
         (Saturate(up, kClampedSiluLimit) + 1);
}

__global__ void __launch_bounds__(kMaxThreads, 1) Activate(const __grid_constant__ ActivateOp op) {
  WaitForPriorKernel();
  const float* in = RowOf<float>(op.in, Row());
  if (op.activation == Activation::kClampedSilu) {
    return WriteScaledRow<4>(op.out,
                             [&](int col) { return ClampedSilu(in[col], in[op.out.cols + col]); });
  }
  const float* multiplier = op.in.cols == op.out.cols ? nullptr : in + op.out.cols;
  if (op.multiplier.data != nullptr) multiplier = RowOf<float>(op.multiplier, Row());
  WriteScaledRow<8>(op.out, [&](int col) {
    return Activated(in[col], op.activation) * (multiplier == nullptr ? 1 : multiplier[col]);
  });
}

NYBBLE_DEVICE float GateFactor(float gate, GateOp::Function function) {
  if (function == GateOp::Function::kIdentity) return gate;
  return __fdividef(function == GateOp::Function::kSilu ? gate : 1, 1 + Exp2(-kLog2E * gate));
}

// The result may replace the values, so nothing is written until the heads' norms and the row's
// scale are known.
__global__ void __launch_bounds__(kMaxThreads, 1) Gate(const __grid_constant__ GateOp op) {
  WaitForPriorKernel();
  const int cols = op.values.cols;
  const bool reads_halves = op.values.type == FloatType::kFp16;
  const float values_scale = reads_halves ? op.values.row_scales[Row()] : 1;
  const auto value_at = [&](int col) {
    return reads_halves ? ToFloat(RowOf<Half>(op.values, Row())[col]) * values_scale
                        : RowOf<float>(op.values, Row())[col];
  };

  const int head_size = static_cast<int>(op.norm_weight.size);
  auto* head_factors = reinterpret_cast<float*>(SharedMemory() + kReduceBytes);
  if (head_size > 0) {
    for (int head = Warp(); head * head_size < cols; head += WarpCount()) {
      float squares = 0;
      ForEachFetched<4>(head * head_size + Lane(), (head + 1) * head_size, kWarpLanes, value_at,
                        [&](int, float value) { squares += value * value; });
      squares = ReduceLanes(squares, Sum());
      if (Lane() == 0) head_factors[head] = rsqrtf(squares / head_size + op.epsilon);
    }
    __syncthreads();
  }

  const float* gates = RowOf<float>(op.gates, Row());
  const auto gated = [&](int col) {
    float value = value_at(col);
    if (head_size > 0) {
      value *= head_factors[col / head_size] * op.norm_weight.data[col % head_size];
    }
    return value * GateFactor(gates[op.gates.cols == 1 ? 0 : col], op.function);
  };
  if (op.out.type == FloatType::kFp32) {
    float* out = RowOf<float>(op.out, Row());
    return ForEachInBlock<4>(cols, gated, [&](int col, float value) { out[col] = value; });
  }
  float largest = 0;
  ForEachInBlock<4>(cols, gated, [&](int, float value) { largest = fmaxf(largest, fabsf(value)); });
  const float scale = RowScaleFor(ReduceBlock(largest, Max()));
  const float inverse = 1 / scale;
  Half* out = RowOf<Half>(op.out, Row());
  ForEachInBlock<4>(cols, gated, [&](int col, float value) { out[col] = ToHalf(value * inverse); });
  if (Thread() == 0) op.out.row_scales[Row()] = scale;
}

__global__ void __launch_bounds__(kMaxThreads, 1) Add(const __grid_constant__ AddOp op) {
  WaitForPriorKernel();
  float* sum = RowOf<float>(op.sum, Row());
  const float* addend = RowOf<float>(op.addend, Row());
  ForEachInBlock<4>(
      op.sum.cols, [&](int col) { return sum[col] + addend[col]; },
      [&](int col, float value) { sum[col] = value; });
}

__global__ void Cap(const __grid_constant__ CapOp op) {
  WaitForPriorKernel();
  const int first = static_cast<int>(blockIdx.y) * kCapColumns;
  float* values = RowOf<float>(op.values, Row()) + first;
  const int count = op.values.cols - first;
  const float inverse_cap = op.cap == 0 ? 0 : 1 / op.cap;
  ForEachInBlock(
      count < kCapColumns ? count : kCapColumns, [&](int col) { return values[col] * op.scale; },
      [&](int col, float value) {
        const bool capped = op.cap != 0 && fabsf(value) < INFINITY;
        values[col] = capped ? op.cap * tanhf(value * inverse_cap) : value;
      });
}

__global__ void Rotations(const __grid_constant__ RotationsOp op) {
  WaitForPriorKernel();
  const int pairs = static_cast<int>(op.frequencies.size);
  const auto position = static_cast<float>(op.rows.data[Row()].position);
  float* out = RowOf<float>(op.out, Row());
  for (int i = Thread(); i < pairs; i += ThreadCount()) {
    float sine = 0;
    float cosine = 0;
    sincosf(position * op.frequencies.data[i], &sine, &cosine);
    out[i] = op.scale * cosine;
    out[pairs + i] = op.scale * sine;
  }
}

__global__ void SelectRows(const __grid_constant__ SelectRowsOp op) {
  WaitForPriorKernel();
  const int source = op.scored.data[Row()].row;
  const size_t size = SizeOf(op.in.type);
  const auto* from = static_cast<const std::byte*>(op.in.data) + source * op.in.stride * size;
  auto* to = static_cast<std::byte*>(op.out.data) + Row() * op.out.stride * size;
  for (size_t i = Thread() * sizeof(Words4); i < op.in.cols * size;
       i += ThreadCount() * sizeof(Words4)) {
    Store(to + i, Load<Words4>(from + i));
  }
  if (op.in.row_scales != nullptr && Thread() == 0) {
    op.out.row_scales[Row()] = op.in.row_scales[source];
  }
}

// Turing has no instruction for this. Adding just under half a unit, plus the last bit that is
// kept, rounds ties to even.
NYBBLE_DEVICE Half ToBf16(float value) {
  constexpr Half kNotANumber = 0x7FFF;
  const uint32_t bits = __float_as_uint(value);
  return isnan(value) ? kNotANumber : static_cast<Half>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

using Halves4 = Wide<Half, 4>;

NYBBLE_DEVICE Halves4* Bf16Row(const Bf16Args& args) {
  return reinterpret_cast<Halves4*>(args.halves +
                                    size_t{blockIdx.x} * Bf16Stride(args.floats.cols));
}

__global__ void NarrowToBf16(const __grid_constant__ Bf16Args args) {
  WaitForPriorKernel();
  const auto* in = reinterpret_cast<const Floats4*>(RowOf<float>(args.floats, Row()));
  ForEachInBlock<4>(
      Bf16Stride(args.floats.cols) / 4, [&](int quad) { return in[quad]; },
      [&](int quad, const Floats4& floats) {
        Halves4 halves;
        NYBBLE_UNROLL
        for (int i = 0; i < 4; ++i) {
          halves.at[i] = 4 * quad + i < args.floats.cols ? ToBf16(floats.at[i]) : 0;
        }
        Bf16Row(args)[quad] = halves;
      });
}

__global__ void WidenBf16(const __grid_constant__ Bf16Args args) {
  WaitForPriorKernel();
  auto* out = reinterpret_cast<Floats4*>(RowOf<float>(args.floats, Row()));
  ForEachInBlock<4>(
      Bf16Stride(args.floats.cols) / 4, [&](int quad) { return Bf16Row(args)[quad]; },
      [&](int quad, const Halves4& halves) {
        Floats4 floats;
        NYBBLE_UNROLL
        for (int i = 0; i < 4; ++i) floats.at[i] = __uint_as_float(uint32_t{halves.at[i]} << 16);
        out[quad] = floats;
      });
}

__global__ void Append(const __grid_constant__ AppendOp op) {
  WaitForPriorKernel();
  for (size_t i = Thread(); i < op.scored.size; i += ThreadCount()) {
    const ScoredRow row = op.scored.data[i];
    if (row.samples != 0) op.history.Row(row.token.slot)[row.token.position + 1] = op.ids.data[i];
  }
}

}  // namespace

Kernel<NormOp> NormKernel() { return {KernelAddress<Norm>(), kMaxThreads, kReduceBytes}; }
Kernel<GatherOp> GatherKernel() { return {KernelAddress<Gather>(), kMaxThreads, kReduceBytes}; }
Kernel<ActivateOp> ActivateKernel() {
  return {KernelAddress<Activate>(), kMaxThreads, kReduceBytes};
}
Kernel<GateOp> GateKernel() { return {KernelAddress<Gate>(), kMaxThreads, kReduceBytes}; }
Kernel<HeadNormOp> HeadNormKernel() { return {KernelAddress<HeadNorm>(), kMaxThreads}; }
Kernel<AddOp> AddKernel() { return {KernelAddress<Add>(), kMaxThreads}; }
Kernel<CapOp> CapKernel() { return {KernelAddress<Cap>(), 256}; }
Kernel<RotationsOp> RotationsKernel() { return {KernelAddress<Rotations>(), 64}; }
Kernel<SelectRowsOp> SelectRowsKernel() { return {KernelAddress<SelectRows>(), 256}; }
Kernel<Bf16Args> NarrowToBf16Kernel() { return {KernelAddress<NarrowToBf16>(), 256}; }
Kernel<Bf16Args> WidenBf16Kernel() { return {KernelAddress<WidenBf16>(), 256}; }
Kernel<AppendOp> AppendKernel() { return {KernelAddress<Append>(), 256}; }

}  // namespace nybble::cuda
