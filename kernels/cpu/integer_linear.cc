// Linears with int4, int8 or table-coded weights, and activations rounded to int8.
//
// One loop serves every batch size: a block of weights is unpacked into registers and all the
// tokens of a panel pass by it in pairs, with their sums in L1. So a second token costs only its
// multiplies.
#include <algorithm>
#include <array>

#include "hwy/cache_control.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/packed_matrix.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/integer_linear.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "kernels/cpu/block_dot-inl.h"
#include "kernels/cpu/store_sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace nybble::cpu::HWY_NAMESPACE {
namespace {

constexpr int kTileOutputs = IntegerMatrix::kTileOutputs;
constexpr int kBlockInputs = IntegerMatrix::kBlockInputs;
constexpr int kPanelTokens = 32;
constexpr int kAnyTokens = 0;
constexpr int kPrefetchBytes = 4096;
constexpr int kPrefetchGroups = 8;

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

// One group's, for a tile.
struct GroupFloats {
  HWY_INLINE explicit GroupFloats(const IntegerMatrix::Group& group) {
    HWY_UNROLL(8)
    for (int i = 0; i < kTileOutputs; i += kLanes) {
      const auto zero = hn::LoadU(hn::Rebind<uint8_t, IntTag>(), &group.zeros[i]);
      hn::Store(hn::ConvertTo(kF32, hn::PromoteTo(kI32, zero)), kF32, zeros + i);
      hn::Store(LoadHalves(&group.scales[i]), kF32, scales + i);
    }
  }

  alignas(64) float scales[kTileOutputs];
  alignas(64) float zeros[kTileOutputs];
};

// Adds a block's products for kTokens tokens and the kVectors vectors from `output` on to `sums`,
// [tokens][kTileOutputs]. Loads are the limit, and each one here serves several products.
template <int kTokens, int kVectors, bool kSplit, typename QuadOf>
HWY_INLINE void AddProducts(const QuadOf& quad_of, const GroupFloats& group, int output,
                            const ActivationBlock* activations, float* HWY_RESTRICT sums) {
  BlockDot<kSplit> dots[kTokens][kVectors];
  HWY_UNROLL(8)
  for (int quad = 0; quad < 8; ++quad) {
    HWY_UNROLL(4)
    for (int i = 0; i < kTokens * kVectors; ++i) {
      dots[i / kVectors][i % kVectors].Add(
          quad_of(8 * (i % kVectors) + quad),
          BroadcastQuad(activations[i / kVectors].codes.data(), quad));
    }
  }
  HWY_UNROLL(4)
  for (int i = 0; i < kTokens * kVectors; ++i) {
    const int token = i / kVectors;
    const int first = output + i % kVectors * kLanes;
    // Both terms are integers below 2^24, so taking the zero point off is exact.
    const Floats dot = hn::NegMulAdd(hn::Load(kF32, group.zeros + first),
                                     hn::Set(kF32, activations[token].code_sum),
                                     hn::ConvertTo(kF32, dots[token][i % kVectors].Total()));
    const Floats scale =
        hn::Mul(hn::Load(kF32, group.scales + first), hn::Set(kF32, activations[token].scale));
    float* sum = sums + token * kTileOutputs + first;
    hn::Store(hn::MulAdd(dot, scale, hn::Load(kF32, sum)), kF32, sum);
  }
}

template <int kBits, bool kTable, int kTokens>
HWY_INLINE void AddBlock(const uint8_t* lines, const TableVectors& table, const GroupFloats& group,
                         const ActivationBlock* activations, int tokens, float* HWY_RESTRICT sums) {
  constexpr bool kSplit = (kBits == 8 || kTable) && !kHasByteDot;
  constexpr int kVectors = kRegisters == 32 && !kSplit ? 2 : 1;
  HWY_UNROLL(1)
  for (int output = 0; output < kTileOutputs; output += kVectors * kLanes) {
    const auto unpack = [&](int i) HWY_ATTR {
      return Unpack<kBits, kTable>(lines + 4 * (output + i / 8 * kLanes), i % 8, table);
    };
    if constexpr (kTokens != kAnyTokens) {
      AddProducts<kTokens, kVectors, kSplit>(unpack, group, output, activations, sums);
    } else {
      Quad quads[8 * kVectors] = {};  // Quad() would not be built for the instruction set.
      HWY_UNROLL(16)
      for (int i = 0; i < 8 * kVectors; ++i) quads[i] = unpack(i);
      const auto held = [&](int i) HWY_ATTR { return quads[i]; };
      int token = 0;
      for (; token + 2 <= tokens; token += 2) {
        AddProducts<2, kVectors, kSplit>(held, group, output, activations + token,
                                         sums + token * kTileOutputs);
      }
      if (token == tokens) continue;
      AddProducts<1, kVectors, kSplit>(held, group, output, activations + token,
                                       sums + token * kTileOutputs);
    }
  }
}

// With a fixed kTokens the same operations run, with each quad unpacked just as it is needed.
template <int kBits, bool kTable, int kTokens>
void MultiplyTile(const LinearOp& op, const IntegerMatrix& matrix, int tile, const Panel& panel) {
  constexpr int kBlockBytes = kBits * IntegerMatrix::kLineBytes;
  const int tokens = kTokens == kAnyTokens ? panel.tokens : kTokens;
  alignas(64) float sums[(kTokens == kAnyTokens ? kPanelTokens : kTokens) * kTileOutputs];
  HWY_UNROLL(8)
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
    hwy::Prefetch(&group[kPrefetchGroups].zeros);
    const GroupFloats floats(*group);
    group_end = std::min(group_end + group_blocks, block_count);
    for (; block < group_end; ++block) {
      HWY_UNROLL(16)
      for (int i = 0; i < kBlockBytes; i += 64) hwy::Prefetch(lines + kPrefetchBytes + i);
      AddBlock<kBits, kTable, kTokens>(lines, table, floats, activations, tokens, sums);
      lines += kBlockBytes;
      activations += tokens;
    }
  }
  StoreSums(op, sums, matrix.step(), tile * kTileOutputs, panel.first_row, tokens);
}

template <int kBits, bool kTable = false>
void MultiplyPanels(const LinearOp& op, const IntegerMatrix& matrix, const Context& context) {
  const Context::Tiling tiling = {op.in.rows, kPanelTokens, DivideUp(op.out.cols, kTileOutputs),
                                  matrix.tile_bytes(), matrix.TileCodes(0)};
  context.ForEachTile(tiling, [&](int tile, int first_row, int rows) {
    auto multiply = MultiplyTile<kBits, kTable, kAnyTokens>;
    if (rows == 1) multiply = MultiplyTile<kBits, kTable, 1>;
    if (rows == 2) multiply = MultiplyTile<kBits, kTable, 2>;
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
