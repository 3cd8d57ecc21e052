// RoPE, the write to the open pages, and sealing, in one launch.
//
// All the rows that a step adds to one page are written by one block per KV head, so that block can
// go on to seal the page. The blocks of the other rows leave at once.
#include "kernels/cuda/attention_kernels.h"
#include "kernels/cuda/thread_tools.cuh"

namespace nybble::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kMostColumns = 128;

// Channels i and i + head_size / 2.
using ChannelPair = Wide<float, 2>;

NYBBLE_DEVICE float* HeadOf(const WriteKvOp& op, int row, int head) {
  return RowOf<float>(op.qkv, row) + head * op.heads.head_size;
}

NYBBLE_DEVICE ChannelPair Rotated(const WriteKvOp& op, int row, int head, int i) {
  const int pairs = op.heads.head_size / 2;
  const float x = HeadOf(op, row, head)[i];
  const float y = HeadOf(op, row, head)[pairs + i];
  if (op.rotations.data == nullptr) return {x, y};
  const float cosine = RowOf<float>(op.rotations, row)[i];
  const float sine = RowOf<float>(op.rotations, row)[pairs + i];
  return {x * cosine - y * sine, y * cosine + x * sine};
}

NYBBLE_DEVICE void PutBack(const WriteKvOp& op, int row, int head, int i, const ChannelPair& pair) {
  HeadOf(op, row, head)[i] = pair.at[0];
  HeadOf(op, row, head)[op.heads.head_size / 2 + i] = pair.at[1];
}

NYBBLE_DEVICE void RotateQueries(const WriteKvOp& op, int row, int block) {
  const int pairs = op.heads.head_size / 2;
  ForEachFetched<4>(
      block * kThreads + Thread(), op.heads.query_heads * pairs, QueryBlocks(op.heads) * kThreads,
      [&](int i) { return Rotated(op, row, i / pairs, i % pairs); },
      [&](int i, const ChannelPair& pair) { PutBack(op, row, i / pairs, i % pairs, pair); });
}

// A warp takes the lines that share a row of words, and a lane every 32nd column. The arithmetic is
// the reference's, to the bit.
NYBBLE_DEVICE void Seal(const std::byte* open, const BlockLayout& layout, float clip,
                        std::byte* sealed) {
  constexpr int kLaneColumns = kMostColumns / kWarpLanes;
  const int per_word = layout.CodesPerWord();
  const auto top = static_cast<float>((1 << layout.bits) - 1);
  const auto column = [&](int i) { return (i * kWarpLanes + Lane()) % layout.width; };
  for (int word_row = Warp(); word_row * per_word < layout.depth; word_row += WarpCount()) {
    uint32_t words[kLaneColumns] = {};
    for (int field = 0; field < per_word; ++field) {
      const int line = word_row * per_word + field;
      float numbers[kLaneColumns];
      float high = -INFINITY;
      float negated_low = -INFINITY;
      NYBBLE_UNROLL
      for (int i = 0; i < kLaneColumns; ++i) {
        numbers[i] = ToFloat(reinterpret_cast<const Half*>(open)[line * layout.width + column(i)]);
        high = fmaxf(high, numbers[i]);
        negated_low = fmaxf(negated_low, -numbers[i]);
      }
      const float least = -ReduceLanes(negated_low, Max());
      const float range = ReduceLanes(high, Max()) - least;
      const Half stored_low = ToHalf(least + clip * range);
      const Half stored_scale = ToHalf((range - 2 * clip * range) / top);
      if (Lane() == 0) {
        reinterpret_cast<Half*>(sealed + layout.ScalesOffset())[line] = stored_scale;
        reinterpret_cast<Half*>(sealed + layout.MinimaOffset())[line] = stored_low;
      }
      const float scale = fmaxf(ToFloat(stored_scale), 0x1p-24F);
      NYBBLE_UNROLL
      for (int i = 0; i < kLaneColumns; ++i) {
        const float code = rintf(fminf(fmaxf((numbers[i] - ToFloat(stored_low)) / scale, 0), top));
        words[i] |= static_cast<uint32_t>(code) << field * layout.bits;
      }
    }
    NYBBLE_UNROLL
    for (int i = 0; i < kLaneColumns; ++i) {
      if (i * kWarpLanes >= layout.width) continue;
      reinterpret_cast<uint32_t*>(sealed)[word_row * layout.width + column(i)] = words[i];
    }
  }
}

NYBBLE_DEVICE void WritePage(const WriteKvOp& op, int first_row, int kv_head) {
  const TokenRef first = op.rows.data[first_row];
  const int page = first.position / kPageTokens;
  const int first_token = first.position % kPageTokens;
  if (first_row > 0 && first_token > 0 && op.rows.data[first_row - 1].slot == first.slot) return;
  const int rows = __syncthreads_count(
      first_token + Thread() < kPageTokens && first_row + Thread() < op.qkv.rows &&
      op.rows.data[first_row + Thread()].slot == first.slot &&
      op.rows.data[first_row + Thread()].position == first.position + Thread());

  const int size = op.heads.head_size;
  const int pairs = size / 2;
  const int key_head = op.heads.query_heads + kv_head;
  std::byte* keys = op.cache.open.Keys(first.slot, page, kv_head);
  std::byte* values = keys + op.cache.open.layout.keys.Bytes();
  ForEachInBlock<4>(
      rows * pairs,
      [&](int i) {
        const int row = first_row + i / pairs;
        const ChannelPair key = Rotated(op, row, key_head, i % pairs);
        const float* value = HeadOf(op, row, key_head + op.heads.kv_heads) + i % pairs;
        return Floats4{key.at[0], key.at[1], value[0], value[pairs]};
      },
      [&](int i, const Floats4& numbers) {
        PutBack(op, first_row + i / pairs, key_head, i % pairs, {numbers.at[0], numbers.at[1]});
        const int token = first_token + i / pairs;
        NYBBLE_UNROLL
        for (int half = 0; half < 2; ++half) {
          const int channel = half * pairs + i % pairs;
          reinterpret_cast<Half*>(keys)[channel * kPageTokens + token] =
              ToHalf(Saturate(numbers.at[half], kLargestCached));
          reinterpret_cast<Half*>(values)[token * size + channel] =
              ToHalf(Saturate(numbers.at[2 + half], kLargestCached));
        }
      });

  if (first_token + rows < kPageTokens || !op.cache.Seals(page)) return;
  __syncthreads();
  const PoolView& sealed = op.cache.sealed;
  Seal(keys, sealed.layout.keys, sealed.layout.KeyClip(), sealed.Keys(first.slot, page, kv_head));
  Seal(values, sealed.layout.values, /*clip=*/0, sealed.Values(first.slot, page, kv_head));
}

__global__ void __launch_bounds__(kThreads) WriteKv(const __grid_constant__ WriteKvOp op) {
  WaitForPriorKernel();
  const int row = static_cast<int>(blockIdx.x);
  const int part = static_cast<int>(blockIdx.y);
  if (part < op.heads.kv_heads) {
    WritePage(op, row, part);
  } else if (op.rotations.data != nullptr) {
    RotateQueries(op, row, part - op.heads.kv_heads);
  }
}

}  // namespace

Kernel<WriteKvOp> WriteKvKernel() { return {KernelAddress<WriteKv>(), kThreads}; }

}  // namespace nybble::cuda
