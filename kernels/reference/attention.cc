#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "kernels/reference/ops.h"

namespace nybble::reference {
namespace {

// Element access to a block, as kernels/kv_layout.h defines it.
struct Block {
  Half& Open(int line, int col) const {
    return reinterpret_cast<Half*>(data)[line * layout.width + col];
  }
  uint32_t& Word(int line, int col) const {
    return reinterpret_cast<uint32_t*>(data)[line / layout.CodesPerWord() * layout.width + col];
  }
  Half& Scale(int line) const {
    return reinterpret_cast<Half*>(data + layout.ScalesOffset())[line];
  }
  Half& Minimum(int line) const {
    return reinterpret_cast<Half*>(data + layout.MinimaOffset())[line];
  }
  int Shift(int line) const { return line % layout.CodesPerWord() * layout.bits; }
  uint32_t TopCode() const { return (1U << layout.bits) - 1; }

  double Read(int line, int col) const {
    if (layout.bits == kOpenBits) return Fp16ToFloat(Open(line, col));
    const uint32_t code = Word(line, col) >> Shift(line) & TopCode();
    return double{Fp16ToFloat(Scale(line))} * code + Fp16ToFloat(Minimum(line));
  }

  std::byte* data;
  BlockLayout layout;
};

Block Keys(const PoolView& pool, int slot, int page, int kv_head) {
  return {pool.Keys(slot, page, kv_head), pool.layout.keys};
}

Block Values(const PoolView& pool, int slot, int page, int kv_head) {
  return {pool.Values(slot, page, kv_head), pool.layout.values};
}

// In fp32, because every back end must give the same codes.
void Seal(const Block& open, const Block& sealed, float clip) {
  std::fill_n(sealed.data, sealed.layout.Bytes(), std::byte{0});
  const auto top = static_cast<float>(sealed.TopCode());
  for (int line = 0; line < open.layout.depth; ++line) {
    std::vector<float> numbers(open.layout.width);
    ToFloats(FloatType::kFp16, &open.Open(line, 0), numbers);
    const auto [least, most] = std::ranges::minmax(numbers);
    const float range = most - least;
    sealed.Minimum(line) = FloatToFp16(least + clip * range);
    sealed.Scale(line) = FloatToFp16((range - 2 * clip * range) / top);
    const float low = Fp16ToFloat(sealed.Minimum(line));
    const float scale = std::max(Fp16ToFloat(sealed.Scale(line)), 0x1p-24F);
    for (int col = 0; col < open.layout.width; ++col) {
      const float code = std::nearbyint(std::clamp((numbers[col] - low) / scale, 0.0F, top));
      sealed.Word(line, col) |= static_cast<uint32_t>(code) << sealed.Shift(line);
    }
  }
}

void Rotate(const float* rotation, int pairs, float* head) {
  for (int i = 0; i < pairs; ++i) {
    const double x = head[i];
    const double y = head[pairs + i];
    head[i] = x * rotation[i] - y * rotation[pairs + i];
    head[pairs + i] = y * rotation[i] + x * rotation[pairs + i];
  }
}

Half Saturated(float value) {
  return FloatToFp16(std::clamp(value, -kLargestCached, kLargestCached));
}

void AttendHead(const AttendOp& op, int row, int kv_head, int head) {
  const int size = op.heads.head_size;
  const auto [slot, position] = op.rows.data[row];
  const float* query = op.qkv.FloatRow(row) + head * size;
  const auto pool = [&](int at) -> const PoolView& {
    return op.cache.PoolFor(slot, at / kPageTokens, position / kPageTokens);
  };
  const int oldest = op.window == 0 ? 0 : std::max(position + 1 - op.window, 0);
  const double slope = op.slopes.data == nullptr ? 0 : op.slopes.data[head];

  std::vector<double> weights(position + 1, -std::numeric_limits<double>::infinity());
  for (int at = oldest; at <= position; ++at) {
    weights[at] = -slope * (position - at);
    const Block keys = Keys(pool(at), slot, at / kPageTokens, kv_head);
    for (int channel = 0; channel < size; ++channel) {
      weights[at] += query[channel] * keys.Read(channel, at % kPageTokens) / std::sqrt(size);
    }
  }
  const double peak = std::ranges::max(weights);
  double total = 0;
  for (double& weight : weights) total += weight = std::exp(weight - peak);

  for (int channel = 0; channel < size; ++channel) {
    double sum = 0;
    for (int at = oldest; at <= position; ++at) {
      const Block values = Values(pool(at), slot, at / kPageTokens, kv_head);
      sum += weights[at] * values.Read(at % kPageTokens, channel);
    }
    op.out.FloatRow(row)[head * size + channel] = sum / total;
  }
}

}  // namespace

void Run(const WriteKvOp& op) {
  const auto [query_heads, kv_heads, size, first_query] = op.heads;
  for (int row = 0; row < op.qkv.rows; ++row) {
    float* qkv = op.qkv.FloatRow(row);
    for (int head = 0; op.rotations.data != nullptr && head < query_heads + kv_heads; ++head) {
      Rotate(op.rotations.FloatRow(row), size / 2, qkv + head * size);
    }
    const auto [slot, position] = op.rows.data[row];
    const int page = position / kPageTokens;
    const int token = position % kPageTokens;
    for (int head = 0; head < kv_heads; ++head) {
      const Block keys = Keys(op.cache.open, slot, page, head);
      const Block values = Values(op.cache.open, slot, page, head);
      for (int channel = 0; channel < size; ++channel) {
        const float* key = qkv + (query_heads + head) * size + channel;
        keys.Open(channel, token) = Saturated(key[0]);
        values.Open(token, channel) = Saturated(key[kv_heads * size]);
      }
      if (token == kPageTokens - 1 && op.cache.Seals(page)) {
        Seal(keys, Keys(op.cache.sealed, slot, page, head), op.cache.sealed.layout.KeyClip());
        Seal(values, Values(op.cache.sealed, slot, page, head), /*clip=*/0);
      }
    }
  }
}

void Run(const AttendOp& op) {
  const int32_t* first_query = op.heads.first_query.data;
  for (int row = 0; row < op.qkv.rows; ++row) {
    for (int kv_head = 0; kv_head < op.heads.kv_heads; ++kv_head) {
      for (int head = first_query[kv_head]; head < first_query[kv_head + 1]; ++head) {
        AttendHead(op, row, kv_head, head);
      }
    }
  }
}

}  // namespace nybble::reference
