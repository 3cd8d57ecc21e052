#include "kernels/quantize_weights.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "kernels/code_values.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/quantize_weights.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace nybble::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
constexpr size_t kLanes = hn::MaxLanes(Floats());

constexpr float kSmallestFp16 = 0x1p-24F;

void QuantizeGroup(std::span<const float> weights, float top_code, const QuantizedGroups& out) {
  const Floats d;
  const hn::Rebind<hwy::float16_t, Floats> halves;
  const hn::Rebind<uint8_t, Floats> bytes;

  auto low = hn::Zero(d);
  auto high = hn::Zero(d);
  for (size_t i = 0; i < weights.size(); i += kLanes) {
    const auto weight = hn::LoadN(d, &weights[i], weights.size() - i);
    low = hn::Min(low, weight);
    high = hn::Max(high, weight);
  }
  low = hn::MinOfLanes(d, low);
  high = hn::MaxOfLanes(d, high);

  const auto top = hn::Set(d, top_code);
  const auto stored_scale =
      hn::DemoteTo(halves, hn::Max(hn::Div(hn::Sub(high, low), top), hn::Set(d, kSmallestFp16)));
  const auto scale = hn::PromoteTo(d, stored_scale);
  const auto zero = hn::Min(hn::Round(hn::Div(hn::Neg(low), scale)), top);
  *out.scales = hn::GetLane(hn::BitCast(hn::Rebind<Half, Floats>(), stored_scale));
  *out.zeros = static_cast<uint8_t>(hn::GetLane(zero));

  for (size_t i = 0; i < weights.size(); i += kLanes) {
    const size_t count = weights.size() - i;
    const auto steps = hn::Round(hn::Div(hn::LoadN(d, &weights[i], count), scale));
    const auto code = hn::NearestInt(hn::Min(hn::Add(steps, zero), top));
    hn::StoreN(hn::DemoteTo(bytes, code), bytes, out.codes + i, count);  // Saturates at 0.
  }
}

// A table in ascending order. A weight above bounds[i] is nearer to entry i + 1 than to entry i.
struct SortedTable {
  explicit SortedTable(const CodeTable& table) {
    std::iota(codes.begin(), codes.end(), 0);
    std::ranges::stable_sort(codes, {}, [&](int code) { return table[code]; });
    for (size_t i = 0; i < bounds.size(); ++i)
      bounds[i] = (table[codes[i]] + table[codes[i + 1]]) / 2;
  }

  std::array<int32_t, 16> codes;
  std::array<float, 15> bounds;
};

void QuantizeToTable(std::span<const float> weights, const SortedTable& table,
                     const QuantizedGroups& out) {
  const Floats d;
  const hn::RebindToSigned<Floats> ints;
  const hn::Rebind<uint8_t, Floats> bytes;

  auto sizes = hn::Zero(d);
  for (size_t i = 0; i < weights.size(); i += kLanes) {
    sizes = hn::Max(sizes, hn::Abs(hn::LoadN(d, &weights[i], weights.size() - i)));
  }
  const float largest = hn::ReduceMax(d, sizes);
  *out.scales = FloatToFp16(largest);

  const auto inverse = hn::Set(d, 1 / std::max(largest, kSmallestFp16));
  for (size_t i = 0; i < weights.size(); i += kLanes) {
    const size_t count = weights.size() - i;
    const auto scaled = hn::Mul(hn::LoadN(d, &weights[i], count), inverse);
    auto code = hn::Set(ints, table.codes[0]);
    for (size_t entry = 0; entry < table.bounds.size(); ++entry) {
      const auto above = hn::RebindMask(ints, hn::Gt(scaled, hn::Set(d, table.bounds[entry])));
      code = hn::IfThenElse(above, hn::Set(ints, table.codes[entry + 1]), code);
    }
    hn::StoreN(hn::DemoteTo(bytes, code), bytes, out.codes + i, count);
  }
}

void QuantizeWeightsSimd(std::span<const float> weights, WeightFormat format, int group_size,
                         const QuantizedGroups& out) {
  const auto top_code = static_cast<float>((1 << BitsPerWeight(format)) - 1);
  const SortedTable table(TableOf(format));
  for (size_t first = 0, group = 0; first < weights.size(); first += group_size, ++group) {
    const auto ours = weights.subspan(first, std::min<size_t>(group_size, weights.size() - first));
    if (HasTable(format)) {
      QuantizeToTable(ours, table, {out.codes + first, out.scales + group});
    } else {
      QuantizeGroup(ours, top_code, {out.codes + first, out.scales + group, out.zeros + group});
    }
  }
}

}  // namespace
}  // namespace nybble::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace nybble {

HWY_EXPORT(QuantizeWeightsSimd);

void QuantizeWeights(std::span<const float> weights, WeightFormat format, int group_size,
                     const QuantizedGroups& out) {
  HWY_DYNAMIC_DISPATCH(QuantizeWeightsSimd)(weights, format, group_size, out);
}

}  // namespace nybble
#endif  // HWY_ONCE
