// Attention of a block of queries over one page, read where it lies, and the merging of results.

// Highway includes this file once per instruction set.
#if defined(NYBBLE_KERNELS_CPU_ATTEND_PAGE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef NYBBLE_KERNELS_CPU_ATTEND_PAGE_INL_H_
#undef NYBBLE_KERNELS_CPU_ATTEND_PAGE_INL_H_
#else
#define NYBBLE_KERNELS_CPU_ATTEND_PAGE_INL_H_
#endif

#include <algorithm>
#include <array>
#include <limits>

#include "common/model_config.h"
#include "kernels/cpu/strip_product-inl.h"
#include "kernels/kv_layout.h"

HWY_BEFORE_NAMESPACE();
namespace nybble::cpu::HWY_NAMESPACE {

inline constexpr int kBlockQueries = 4 * kStripRows;
inline constexpr float kNoScore = -std::numeric_limits<float>::infinity();
// Finite, so that a page outside a query's window changes no bit of its result.
inline constexpr float kNoPeak = std::numeric_limits<float>::lowest();

// The softmax of one query over some positions, not yet normalized. Scores are in units of log2.
// Stored as `channels` weighted sums of values, then the largest score, then the sum of weights.
class Partial {
 public:
  static constexpr int Size(int channels) { return channels + 16; }  // In floats, kept aligned.

  Partial(float* data, int channels) : data_(data), channels_(channels) {}

  float* output() const { return data_; }
  float& peak() const { return data_[channels_]; }
  float& weight() const { return data_[channels_ + 1]; }

  HWY_INLINE void Clear() const {
    std::fill_n(data_, channels_, 0.0F);
    peak() = kNoPeak;
    weight() = 0;
  }

  // Takes in the result for the positions that follow ours.
  HWY_INLINE void Merge(const Partial& next) const {
    const float new_peak = std::max(peak(), next.peak());
    const Floats ours = Exp2(hn::Set(kF32, peak() - new_peak));
    const Floats theirs = Exp2(hn::Set(kF32, next.peak() - new_peak));
    for (int i = 0; i < channels_; i += kLanes) {
      const Floats kept = hn::Mul(hn::Load(kF32, data_ + i), ours);
      hn::Store(hn::MulAdd(hn::Load(kF32, next.data_ + i), theirs, kept), kF32, data_ + i);
    }
    weight() = weight() * hn::GetLane(ours) + next.weight() * hn::GetLane(theirs);
    peak() = new_peak;
  }

 private:
  float* data_;
  int channels_;
};

// Queries that share a KV head and lie on one page, in order of position.
struct QueryBlock {
  int count;
  int channels;  // The padded head size.
  int window;    // 0 is none.
  std::array<int, kBlockQueries> positions;
  std::array<float, kBlockQueries> slopes;                  // ALiBi's, scaled to log2.
  alignas(64) float queries[kBlockQueries * kMaxHeadSize];  // [count][channels], scaled to log2.
};

// A block, or one head's two, with the same part of the page that will be read next. Pages are
// scattered, so the hardware cannot guess the next one.
struct PagePart {
  PagePart Plus(size_t offset) const { return {data + offset, upcoming + offset}; }

  const std::byte* data;
  const std::byte* upcoming;
};

// One block of a page as the right-hand side of a product. A sealed line is scale * code + minimum,
// so a row times the block is (row * scales) times the codes, plus row . minima in every column.
template <int kBits>
class BlockReader {
 public:
  static constexpr bool kSealed = kBits != kOpenBits;

  HWY_INLINE BlockReader(PagePart part, const BlockLayout& layout)
      : part_(part), depth_(layout.depth), width_(layout.width) {
    if constexpr (kSealed) {
      const auto* scales = reinterpret_cast<const Half*>(part.data + layout.ScalesOffset());
      const auto* minima = reinterpret_cast<const Half*>(part.data + layout.MinimaOffset());
      for (size_t i = layout.ScalesOffset(); i < layout.Bytes(); i += 64) {
        hwy::Prefetch(part.upcoming + i);
      }
      for (int i = 0; i < depth_; i += kLanes) {
        const Floats field_weights = hn::LoadU(kF32, &kFieldWeights[i % kFieldWeights.size()]);
        hn::Store(hn::Mul(LoadHalves(scales + i), field_weights), kF32, scales_ + i);
        hn::Store(LoadHalves(minima + i), kF32, minima_ + i);
      }
    }
  }

  // Multiplies `row` by the scales into `folded`, which may be the same, and returns row . minima.
  HWY_INLINE Floats Fold(const float* row, float* folded) const {
    Floats offset = hn::Zero(kF32);
    for (int i = 0; i < depth_; i += kLanes) {
      const Floats value = hn::Load(kF32, row + i);
      offset = hn::MulAdd(value, hn::Load(kF32, minima_ + i), offset);
      hn::Store(hn::Mul(value, hn::Load(kF32, scales_ + i)), kF32, folded + i);
    }
    return hn::SumOfLanes(kF32, offset);
  }

  HWY_INLINE auto lines() const {
    using Lines = hwy::If<kSealed, CodeLines<kBits>, HalfLines<FloatType::kFp16>>;
    using Pointer = decltype(Lines::data);
    return Lines{reinterpret_cast<Pointer>(part_.data), width_,
                 reinterpret_cast<Pointer>(part_.upcoming)};
  }

 private:
  static constexpr std::array<float, 16> kFieldWeights = [] {
    std::array<float, 16> weights = {};
    for (int line = 0; line < 16; ++line) weights[line] = CodeLines<kBits>::Weight(line);
    return weights;
  }();

  PagePart part_;
  int depth_;
  size_t width_;
  alignas(64) float scales_[kMaxHeadSize];
  alignas(64) float minima_[kMaxHeadSize];
};

// Fills `scores`, [count][kPageTokens], for at least the first `tokens` of the page.
template <int kBits>
void ScorePage(const QueryBlock& block, PagePart part, const BlockLayout& layout, int tokens,
               float* scores) {
  const BlockReader<kBits> keys(part, layout);
  alignas(64) float folded[kBlockQueries * kMaxHeadSize];
  for (int query = 0; query < block.count; ++query) {
    const int first = query * block.channels;
    const Floats offset =
        keys.kSealed ? keys.Fold(block.queries + first, folded + first) : hn::Zero(kF32);
    for (int i = 0; i < kPageTokens; i += kLanes) {
      hn::Store(offset, kF32, scores + query * kPageTokens + i);
    }
  }
  Multiply({.left = keys.kSealed ? folded : block.queries,
            .left_stride = static_cast<size_t>(block.channels),
            .depth = block.channels,
            .out = scores,
            .out_stride = kPageTokens},
           block.count, keys.lines(), RoundUp(tokens, 2 * kLanes));
}

// Applies ALiBi, causality and the window, for a query `distance` after the page's first token.
HWY_INLINE void MaskScores(float* scores, int distance, float slope, int window) {
  for (int i = 0; slope != 0 && i < kPageTokens; i += kLanes) {
    const Floats biased =
        hn::MulAdd(hn::Set(kF32, slope), hn::Iota(kF32, i - distance), hn::Load(kF32, scores + i));
    hn::Store(biased, kF32, scores + i);
  }
  if (distance + 1 < kPageTokens) std::fill(scores + distance + 1, scores + kPageTokens, kNoScore);
  if (window > 0 && distance >= window) {
    std::fill_n(scores, std::min(distance + 1 - window, kPageTokens), kNoScore);
  }
}

// Turns scores into weights relative to the new peak. Returns the factor by which the output so far
// must shrink.
HWY_INLINE Floats WeighScores(float* scores, const Partial& partial) {
  const Floats old_peak = hn::Set(kF32, partial.peak());
  Floats peak = old_peak;
  HWY_UNROLL(16)
  for (int i = 0; i < kPageTokens; i += kLanes) peak = hn::Max(peak, hn::Load(kF32, scores + i));
  peak = hn::MaxOfLanes(kF32, peak);

  Floats sum = hn::Zero(kF32);
  for (int i = 0; i < kPageTokens; i += kLanes) {
    const Floats weights = Exp2(hn::Sub(hn::Load(kF32, scores + i), peak));
    hn::Store(weights, kF32, scores + i);
    sum = hn::Add(sum, weights);
  }
  const Floats shrink = Exp2(hn::Sub(old_peak, peak));
  partial.peak() = hn::GetLane(peak);
  partial.weight() = partial.weight() * hn::GetLane(shrink) + hn::ReduceSum(kF32, sum);
  return shrink;
}

template <int kBits>
void AddValues(const QueryBlock& block, PagePart part, const BlockLayout& layout,
               int first_position, int tokens, float* scores, float* partials) {
  const BlockReader<kBits> values(part, layout);
  const size_t partial_size = Partial::Size(block.channels);
  for (int query = 0; query < block.count; ++query) {
    const Partial partial(partials + query * partial_size, block.channels);
    float* weights = scores + query * kPageTokens;
    MaskScores(weights, block.positions[query] - first_position, block.slopes[query], block.window);
    const Floats shrink = WeighScores(weights, partial);
    const Floats offset = values.kSealed ? values.Fold(weights, weights) : hn::Zero(kF32);
    for (float* out = partial.output(); out < partial.output() + block.channels; out += kLanes) {
      hn::Store(hn::MulAdd(hn::Load(kF32, out), shrink, offset), kF32, out);
    }
  }
  // Stopping at `tokens` keeps us off what an earlier owner left in the page.
  Multiply({.left = scores,
            .left_stride = kPageTokens,
            .depth = tokens,
            .out = partials,
            .out_stride = partial_size},
           block.count, values.lines(), block.channels);
}

// Adds the page that starts at `first_position` to `partials`, one Partial per query.
HWY_INLINE void AttendPage(const QueryBlock& block, PagePart head, const HeadLayout& layout,
                           int first_position, float* partials) {
  const int tokens = std::min(block.positions[block.count - 1] + 1 - first_position, kPageTokens);
  alignas(64) float scores[kBlockQueries * kPageTokens];

  auto score = ScorePage<kOpenBits>;
  if (layout.keys.bits == 8) score = ScorePage<8>;
  if (layout.keys.bits == 4) score = ScorePage<4>;
  if (layout.keys.bits == 2) score = ScorePage<2>;
  score(block, head, layout.keys, tokens, scores);

  auto add = AddValues<kOpenBits>;
  if (layout.values.bits == 8) add = AddValues<8>;
  if (layout.values.bits == 4) add = AddValues<4>;
  if (layout.values.bits == 2) add = AddValues<2>;
  add(block, head.Plus(layout.keys.Bytes()), layout.values, first_position, tokens, scores,
      partials);
}

}  // namespace nybble::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // NYBBLE_KERNELS_CPU_ATTEND_PAGE_INL_H_
