#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

#include "kernels/reference/ops.h"

namespace nybble::reference {
namespace {

// Element access to a block, as kernels/formats/kv_layout.h defines it.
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

  // [width]
  std::vector<double> ReadLine(int line) const {
    std::vector<double> numbers(layout.width);
    if (layout.bits == kOpenBits) {
      std::vector<float> floats(layout.width);
      ToFloats(FloatType::kFp16, &Open(line, 0), floats);
      std::ranges::copy(floats, numbers.begin());
      return numbers;
    }
    const double scale = Fp16ToFloat(Scale(line));
    const double minimum = Fp16ToFloat(Minimum(line));
    const uint32_t* words = &Word(line, 0);
    for (int col = 0, shift = Shift(line); col < layout.width; ++col) {
      numbers[col] = scale * (words[col] >> shift & TopCode()) + minimum;
    }
    return numbers;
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

// One KV head of a sequence, as the queries on one page see it. Both are [position][head_size].
struct Context {
  std::vector<double> keys;
  std::vector<double> values;
};

Context Unpack(const AttendOp& op, const TokenRef& query, int kv_head) {
  const size_t size = op.heads.head_size;
  const int query_page = query.position / kPageTokens;
  const int oldest = op.window == 0 ? 0 : std::max(query.position + 1 - op.window, 0);
  const size_t count = (query_page + 1) * kPageTokens * size;
  Context context{std::vector<double>(count), std::vector<double>(count)};
  for (int page = oldest / kPageTokens; page <= query_page; ++page) {
    const PoolView& pool = op.cache.PoolFor(query.slot, page, query_page);
    const size_t start = page * kPageTokens * size;
    for (size_t channel = 0; channel < size; ++channel) {
      const std::vector<double> line = Keys(pool, query.slot, page, kv_head).ReadLine(channel);
      for (int token = 0; token < kPageTokens; ++token) {
        context.keys[start + token * size + channel] = line[token];
      }
    }
    for (int token = 0; token < kPageTokens; ++token) {
      const std::vector<double> line = Values(pool, query.slot, page, kv_head).ReadLine(token);
      std::copy_n(line.begin(), size, &context.values[start + token * size]);
    }
  }
  return context;
}

void AttendHead(const AttendOp& op, const Context& context, int row, int head) {
  const size_t size = op.heads.head_size;
  const int position = op.rows.data[row].position;
  const float* query = op.qkv.FloatRow(row) + head * size;
  const int oldest = op.window == 0 ? 0 : std::max(position + 1 - op.window, 0);
  const double slope = op.slopes.data == nullptr ? 0 : op.slopes.data[head];

  std::vector<double> weights(position + 1, -std::numeric_limits<double>::infinity());
  for (int at = oldest; at <= position; ++at) {
    const double product = std::inner_product(query, query + size, &context.keys[at * size], 0.0);
    double score = op.score_scale ? product * *op.score_scale : product / std::sqrt(size);
    if (op.score_cap != 0) score = op.score_cap * std::tanh(score / op.score_cap);
    weights[at] = score - slope * (position - at);
  }
  if (op.sinks.data != nullptr) weights.push_back(op.sinks.data[head]);
  const double peak = std::ranges::max(weights);
  double total = 0;
  for (double& weight : weights) total += weight = std::exp(weight - peak);

  std::vector<double> sums(size);
  for (int at = oldest; at <= position; ++at) {
    for (size_t channel = 0; channel < size; ++channel) {
      sums[channel] += weights[at] * context.values[at * size + channel];
    }
  }
  for (size_t channel = 0; channel < size; ++channel) {
    op.out.FloatRow(row)[head * size + channel] = sums[channel] / total;
  }
}

}  // namespace

void Run(const WriteKvOp& op) {
  const auto [query_heads, kv_heads, size, first_query] = op.heads;
  for (int row = 0; row < op.qkv.rows; ++row) {
    float* qkv = op.qkv.FloatRow(row);
    const int rotated_heads = query_heads + (op.queries_only ? 0 : kv_heads);
    for (int head = 0; op.rotations.data != nullptr && head < rotated_heads; ++head) {
      Rotate(op.rotations.FloatRow(row), op.rotations.cols / 2, qkv + head * size);
    }
    const auto [slot, position] = op.rows.data[row];
    if (op.query_growth != 0) {
      const int lengths = position / op.query_growth_length;
      const double factor = 1 + op.query_growth * std::log(1.0 + lengths);
      for (int col = 0; col < query_heads * size; ++col) qkv[col] *= factor;
    }
    if (op.queries_only) continue;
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
      for (int channel = size; channel < PaddedHeadSize(size); ++channel) {
        keys.Open(channel, token) = values.Open(token, channel) = 0;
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
  for (int kv_head = 0; kv_head < op.heads.kv_heads; ++kv_head) {
    Context context;
    for (int row = 0; row < op.qkv.rows; ++row) {
      const TokenRef& token = op.rows.data[row];
      if (row == 0 || token.slot != op.rows.data[row - 1].slot ||
          token.position % kPageTokens == 0) {
        context = Unpack(op, token, kv_head);
      }
      for (int head = first_query[kv_head]; head < first_query[kv_head + 1]; ++head) {
        AttendHead(op, context, row, head);
      }
    }
  }
}

}  // namespace nybble::reference
