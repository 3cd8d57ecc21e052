// Linears with int4, int8 or table-coded weights, and activations rounded to int8.
//
// One loop serves every batch size: a block of weights is unpacked into registers and all the
// tokens of a panel pass by it in pairs, with their sums in L1. So a second token costs only its
// multiplies.
#include <algorithm>
#include <array>
#include <span>

#include "hwy/cache_control.h"
#include "kernels/cpu/linear_work.h"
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

// A panel's rounded inputs, as [block][token].
ActivationBlock* BlocksOf(const Panel& panel, const IntegerMatrix& matrix, const Context& context) {
  return reinterpret_cast<ActivationBlock*>(context.scratch) +
         size_t{1} * panel.first * matrix.block_count();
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

// Writes every `stride`-th of `blocks`.
void QuantizeRow(const float* values, const IntegerMatrix& matrix, ActivationBlock* blocks,
                 int stride) {
  const int cols = matrix.spec().inputs;
  for (int block = 0; block < matrix.block_count(); ++block) {
    ActivationBlock& out = blocks[block * stride];
    const int first = block * kBlockInputs - matrix.lead();
    if (first >= 0 && first + kBlockInputs <= cols) {
      QuantizeBlock(values + first, out);
      continue;
    }
    std::array<float, kBlockInputs> padded = {};
    for (int i = std::max(first, 0); i < std::min(first + kBlockInputs, cols); ++i) {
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

  HWY_INLINE explicit GroupFloats(const IntegerMatrix::Mxfp4Group& group) {
    HWY_UNROLL(8)
    for (int i = 0; i < kTileOutputs; i += kLanes) {
      const auto exponents = hn::LoadU(hn::Rebind<uint8_t, IntTag>(), &group.exponents[i]);
      hn::Store(hn::Set(kF32, IntegerMatrix::kMxfp4Zero), kF32, zeros + i);
      hn::Store(hn::BitCast(kF32, hn::ShiftLeft<23>(hn::PromoteTo(kI32, exponents))), kF32,
                scales + i);
    }
  }

  alignas(64) float scales[kTileOutputs];
  alignas(64) float zeros[kTileOutputs];
};

// Adds a block's products for kTokens tokens and the kVectors vectors from `output` on to `sums`,
// [tokens][kTileOutputs]. Loads are the limit, and each one here serves several products.
template <int kTokens, int kVectors, Coding kCoding, typename QuadOf>
HWY_INLINE void AddProducts(const QuadOf& quad_of, const GroupFloats& group, int output,
                            const ActivationBlock* activations, float* HWY_RESTRICT sums) {
  BlockDot<kCoding> dots[kTokens][kVectors];
  HWY_UNROLL(8)
  for (int quad = 0; quad < 8; ++quad) {
    HWY_UNROLL(4)
    for (int i = 0; i < kTokens * kVectors; ++i) {
      dots[i / kVectors][i % kVectors].Add(
          quad, quad_of(8 * (i % kVectors) + quad),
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

template <Coding kCoding, int kTokens>
HWY_INLINE void AddBlock(const uint8_t* lines, const TableVectors& table, const GroupFloats& group,
                         const ActivationBlock* activations, int tokens, float* HWY_RESTRICT sums) {
  constexpr int kVectors = kRegisters == 32 && !HasTwoSums(kCoding) ? 2 : 1;
  HWY_UNROLL(1)
  for (int output = 0; output < kTileOutputs; output += kVectors * kLanes) {
    const auto unpack = [&](int i) HWY_ATTR {
      return Unpack<kCoding>(lines + 4 * (output + i / 8 * kLanes), i % 8, table);
    };
    if constexpr (kTokens != kAnyTokens) {
      AddProducts<kTokens, kVectors, kCoding>(unpack, group, output, activations, sums);
    } else {
      Quad quads[8 * kVectors] = {};  // Quad() would not be built for the instruction set.
      HWY_UNROLL(16)
      for (int i = 0; i < 8 * kVectors; ++i) quads[i] = unpack(i);
      const auto held = [&](int i) HWY_ATTR { return quads[i]; };
      int token = 0;
      for (; token + 2 <= tokens; token += 2) {
        AddProducts<2, kVectors, kCoding>(held, group, output, activations + token,
                                          sums + token * kTileOutputs);
      }
      if (token == tokens) continue;
      AddProducts<1, kVectors, kCoding>(held, group, output, activations + token,
                                        sums + token * kTileOutputs);
    }
  }
}

// With a fixed kTokens the same operations run, with each quad unpacked just as it is needed.
template <Coding kCoding, int kTokens>
void MultiplyTile(const LinearWork& work, const Panel& panel, const ActivationBlock* activations,
                  int tile) {
  using Group = hwy::If<kCoding == Coding::kMxfp4, IntegerMatrix::Mxfp4Group, IntegerMatrix::Group>;
  constexpr int kBlockBytes = BitsOf(kCoding) * IntegerMatrix::kLineBytes;
  const auto& matrix = static_cast<const IntegerMatrix&>(work.matrix());
  const int tokens = kTokens == kAnyTokens ? panel.rows : kTokens;
  alignas(64) float sums[(kTokens == kAnyTokens ? kPanelTokens : kTokens) * kTileOutputs];
  HWY_UNROLL(8)
  for (int i = 0; i < tokens * kTileOutputs; i += kLanes) hn::Store(hn::Zero(kF32), kF32, sums + i);

  const TableVectors table(matrix, kCoding);
  const uint8_t* lines = matrix.TileCodes(matrix.TileOf(panel.member, tile));
  const Group* group = matrix.TileGroups<Group>(matrix.TileOf(panel.member, tile));
  const int block_count = matrix.block_count();
  const int group_blocks = matrix.spec().group_size / kBlockInputs;
  int group_end = -(matrix.spec().group_offset / kBlockInputs);
  for (int block = 0; block < block_count; ++group) {
    hwy::Prefetch(group + kPrefetchGroups);
    if constexpr (kCoding != Coding::kMxfp4) hwy::Prefetch(&group[kPrefetchGroups].zeros);
    const GroupFloats floats(*group);
    group_end = std::min(group_end + group_blocks, block_count);
    for (; block < group_end; ++block) {
      HWY_UNROLL(16)
      for (int i = 0; i < kBlockBytes; i += 64) hwy::Prefetch(lines + kPrefetchBytes + i);
      AddBlock<kCoding, kTokens>(lines, table, floats, activations, tokens, sums);
      lines += kBlockBytes;
      activations += tokens;
    }
  }
  StoreSums<kTileOutputs>(work, {panel.member, panel.first, tokens}, tile * kTileOutputs, sums,
                          matrix.step(), work.Bias(panel.member));
}

template <Coding kCoding>
void MultiplyPanels(const LinearWork& work, std::span<const Panel> panels, const Context& context) {
  const auto& matrix = static_cast<const IntegerMatrix&>(work.matrix());
  const LinearWork::Tiles tiles = {DivideUp(work.outputs(), kTileOutputs), matrix.tile_bytes(),
                                   matrix.TileCodes(0)};
  work.ForEachTile(panels, tiles, context, [&](const Panel& panel, int tile) {
    auto multiply = MultiplyTile<kCoding, kAnyTokens>;
    if (panel.rows == 1) multiply = MultiplyTile<kCoding, 1>;
    if (panel.rows == 2) multiply = MultiplyTile<kCoding, 2>;
    multiply(work, panel, BlocksOf(panel, matrix, context), tile);
  });
}

void IntegerLinearSimd(const LinearWork& work, const Context& context) {
  const auto& matrix = static_cast<const IntegerMatrix&>(work.matrix());
  const std::span<const Panel> panels = work.CutPanels(kPanelTokens, context);
  context.ForEachRow(work.place_count(), work.inputs(), [&](int place) {
    const Panel& panel = *std::prev(std::ranges::upper_bound(panels, place, {}, &Panel::first));
    QuantizeRow(work.Input(place), matrix, BlocksOf(panel, matrix, context) + place - panel.first,
                panel.rows);
  });
  switch (matrix.spec().format) {
    case WeightFormat::kInt4:
      return MultiplyPanels<Coding::kInt4>(work, panels, context);
    case WeightFormat::kInt8:
      return MultiplyPanels<Coding::kInt8>(work, panels, context);
    case WeightFormat::kMxfp4:
      return MultiplyPanels<Coding::kMxfp4>(work, panels, context);
    default:
      return MultiplyPanels<Coding::kTable>(work, panels, context);
  }
}

size_t ScratchBytesSimd(const WorkLimits& limits) {
  // One more block for a slice that starts inside one.
  const auto bytes = [](int rows, int inputs) {
    return sizeof(ActivationBlock) * rows * (DivideUp(inputs, kBlockInputs) + 1);
  };
  return std::max(bytes(limits.rows, limits.linear_inputs),
                  bytes(limits.choices, limits.bank_inputs));
}

}  // namespace
}  // namespace nybble::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace nybble::cpu {

HWY_EXPORT(IntegerLinearSimd);

void IntegerLinear(const LinearWork& work, const Context& context) {
  HWY_DYNAMIC_DISPATCH(IntegerLinearSimd)(work, context);
}

HWY_EXPORT(ScratchBytesSimd);

size_t IntegerLinearScratchBytes(const WorkLimits& limits) {
  return HWY_DYNAMIC_DISPATCH(ScratchBytesSimd)(limits);
}

}  // namespace nybble::cpu
#endif  // HWY_ONCE
