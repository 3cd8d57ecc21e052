// Linears with int4, int8 or table-coded weights, and activations rounded to int8.
//
// One loop serves every batch size: a block of weights is unpacked into registers and all the
// tokens of a panel pass by it, with their sums in L1. So a second token costs only its multiplies.
#include <algorithm>
#include <array>

#include "hwy/cache_control.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/packed_matrix.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/integer_linear.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "kernels/cpu/block_dot-inl.h"

HWY_BEFORE_NAMESPACE();
namespace nybble::cpu::HWY_NAMESPACE {
namespace {

constexpr int kTileOutputs = IntegerMatrix::kTileOutputs;
constexpr int kBlockInputs = IntegerMatrix::kBlockInputs;
constexpr int kPanelTokens = 32;
constexpr int kTaskBlocks = 128;
constexpr int kPrefetchBytes = 4096;
constexpr int kPrefetchGroups = 12;

// 32 activations of one token, as scale * code.
struct ActivationBlock {
  std::array<int8_t, kBlockInputs> codes;
  float scale;
  float code_sum;  // Takes the weights' zero point off.
};

// Up to kPanelTokens rows of the input, as [block][token].
struct Panel {
  ActivationBlock* blocks;
  int first_row;
  int tokens;
};

Panel PanelAt(int index, const LinearOp& op, const IntegerMatrix& matrix, const Context& context) {
  const int first_row = index * kPanelTokens;
  auto* blocks = reinterpret_cast<ActivationBlock*>(context.scratch);
  return {blocks + size_t{1} * first_row * matrix.block_count(), first_row,
          std::min(kPanelTokens, op.in.rows - first_row)};
}

HWY_INLINE void QuantizeBlock(const float* values, ActivationBlock& block) {
  Floats sizes = hn::Abs(hn::LoadU(kF32, values));
  HWY_UNROLL(8)
  for (int i = kLanes; i < kBlockInputs; i += kLanes) {
    sizes = hn::Max(sizes, hn::Abs(hn::LoadU(kF32, values + i)));
  }
  const float largest = std::max(hn::ReduceMax(kF32, sizes), 1e-20F);
  const Floats inverse = hn::Set(kF32, 127 / largest);
  const hn::Rebind<int8_t, IntTag> i8;
  Ints sum = hn::Zero(kI32);
  HWY_UNROLL(8)
  for (int i = 0; i < kBlockInputs; i += kLanes) {
    const Ints codes = hn::NearestInt(hn::Mul(hn::LoadU(kF32, values + i), inverse));
    hn::StoreU(hn::DemoteTo(i8, codes), i8, &block.codes[i]);
    sum = hn::Add(sum, codes);
  }
  block.scale = largest * (1.0F / 127);
  block.code_sum = static_cast<float>(hn::ReduceSum(kI32, sum));
}

void QuantizeRow(const Tensor& in, int row, const IntegerMatrix& matrix, const Panel& panel) {
  const float* values = in.FloatRow(row);
  for (int block = 0; block < matrix.block_count(); ++block) {
    ActivationBlock& out = panel.blocks[block * panel.tokens + row - panel.first_row];
    const int first = block * kBlockInputs - matrix.lead();
    if (first >= 0 && first + kBlockInputs <= in.cols) {
      QuantizeBlock(values + first, out);
      continue;
    }
    std::array<float, kBlockInputs> padded = {};
    for (int i = std::max(first, 0); i < std::min(first + kBlockInputs, in.cols); ++i) {
      padded[i - first] = values[i];
    }
    QuantizeBlock(padded.data(), out);
  }
}

// Adds one block's products to `sums`, [tokens][kTileOutputs].
template <int kBits, bool kTable>
HWY_INLINE void AddBlock(const uint8_t* lines, const TableVectors& table, const float* scales,
                         const float* zeros, const ActivationBlock* activations, int tokens,
                         float* HWY_RESTRICT sums) {
  HWY_UNROLL(4)
  for (int output = 0; output < kTileOutputs; output += kLanes) {
    const BlockCodes<kBits, kTable> codes(lines + 4 * output, table);
    const Floats weight_scale = hn::Load(kF32, scales + output);
    const Floats zero = hn::Load(kF32, zeros + output);
    for (int token = 0; token < tokens; ++token) {
      const ActivationBlock& block = activations[token];
      // Both terms are integers below 2^24, so taking the zero point off is exact.
      const Floats dot = hn::NegMulAdd(zero, hn::Set(kF32, block.code_sum),
                                       hn::ConvertTo(kF32, codes.Dot(block.codes.data())));
      const Floats scale = hn::Mul(weight_scale, hn::Set(kF32, block.scale));
      float* sum = sums + token * kTileOutputs + output;
      hn::Store(hn::MulAdd(dot, scale, hn::Load(kF32, sum)), kF32, sum);
    }
  }
}

// With kOneToken the same operations run with their sums in registers.
template <int kBits, bool kTable, bool kOneToken>
void MultiplyTile(const LinearOp& op, const IntegerMatrix& matrix, int tile, const Panel& panel) {
  const int tokens = kOneToken ? 1 : panel.tokens;
  alignas(64) float sums[(kOneToken ? 1 : kPanelTokens) * kTileOutputs];
  for (int i = 0; i < tokens * kTileOutputs; i += kLanes) hn::Store(hn::Zero(kF32), kF32, sums + i);

  const TableVectors table(matrix);
  const uint8_t* lines = matrix.TileCodes(tile);
  const IntegerMatrix::Group* group = matrix.TileGroups(tile);
  const ActivationBlock* activations = panel.blocks;
  const int block_count = matrix.block_count();
  const int group_blocks = matrix.spec().group_size / kBlockInputs;
  int group_end = -(matrix.spec().group_offset / kBlockInputs);
  for (int block = 0; block < block_count; ++group) {
    hwy::Prefetch(group + kPrefetchGroups);
    alignas(64) float scales[kTileOutputs];
    alignas(64) float zeros[kTileOutputs];
    HWY_UNROLL(4)
    for (int i = 0; i < kTileOutputs; i += kLanes) {
      const auto zero = hn::LoadU(hn::Rebind<uint8_t, IntTag>(), &group->zeros[i]);
      hn::Store(hn::ConvertTo(kF32, hn::PromoteTo(kI32, zero)), kF32, zeros + i);
      hn::Store(LoadHalves(&group->scales[i]), kF32, scales + i);
    }
    group_end = std::min(group_end + group_blocks, block_count);
    for (; block < group_end; ++block) {
      HWY_UNROLL(8)
      for (int line = 0; line < kBits; ++line) {
        hwy::Prefetch(lines + kPrefetchBytes + line * IntegerMatrix::kLineBytes);
      }
      AddBlock<kBits, kTable>(lines, table, scales, zeros, activations, tokens, sums);
      lines += BlockCodes<kBits, kTable>::kBytes;
      activations += tokens;
    }
  }

  const int first_output = tile * kTileOutputs;
  const Floats step = hn::Set(kF32, matrix.step());
  HWY_UNROLL(4)
  for (int i = 0; i < kTileOutputs; i += kLanes) {
    const int output = first_output + i;
    const Floats bias = op.bias.data == nullptr
                            ? hn::Zero(kF32)
                            : LoadUpTo(op.out.cols - output, op.bias.data + output);
    for (int token = 0; token < tokens; ++token) {
      hn::StoreU(hn::MulAdd(hn::Load(kF32, sums + token * kTileOutputs + i), step, bias), kF32,
                 op.out.FloatRow(panel.first_row + token) + output);
    }
  }
}

template <int kBits, bool kTable = false>
void MultiplyPanels(const LinearOp& op, const IntegerMatrix& matrix, const Context& context) {
  const Context::Tiling tiling = {op.in.rows, kPanelTokens, DivideUp(op.out.cols, kTileOutputs),
                                  DivideUp(kTaskBlocks, matrix.block_count())};
  context.ForEachTile(tiling, [&](int tile, int first_row, int rows) {
    const auto multiply =
        rows == 1 ? MultiplyTile<kBits, kTable, true> : MultiplyTile<kBits, kTable, false>;
    multiply(op, matrix, tile, PanelAt(first_row / kPanelTokens, op, matrix, context));
  });
}

void IntegerLinearSimd(const LinearOp& op, const Context& context) {
  const auto& matrix = static_cast<const IntegerMatrix&>(*op.matrix);
  context.ForEachRow(op.in.rows, op.in.cols, [&](int row) {
    QuantizeRow(op.in, row, matrix, PanelAt(row / kPanelTokens, op, matrix, context));
  });
  if (HasTable(matrix.spec().format)) {
    MultiplyPanels<4, true>(op, matrix, context);
  } else if (matrix.spec().format == WeightFormat::kInt4) {
    MultiplyPanels<4>(op, matrix, context);
  } else {
    MultiplyPanels<8>(op, matrix, context);
  }
}

size_t ScratchBytesSimd(const WorkLimits& limits) {
  // One more block for a slice that starts inside one.
  return sizeof(ActivationBlock) * limits.rows * (DivideUp(limits.linear_inputs, kBlockInputs) + 1);
}

}  // namespace
}  // namespace nybble::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace nybble::cpu {

HWY_EXPORT(IntegerLinearSimd);

void IntegerLinear(const LinearOp& op, const Context& context) {
  HWY_DYNAMIC_DISPATCH(IntegerLinearSimd)(op, context);
}

HWY_EXPORT(ScratchBytesSimd);

size_t IntegerLinearScratchBytes(const WorkLimits& limits) {
  return HWY_DYNAMIC_DISPATCH(ScratchBytesSimd)(limits);
}

}  // namespace nybble::cpu
#endif  // HWY_ONCE
