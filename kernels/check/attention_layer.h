// One layer's KV cache and attention, on seeded inputs.
#ifndef NYBBLE_KERNELS_CHECK_ATTENTION_LAYER_H_
#define NYBBLE_KERNELS_CHECK_ATTENTION_LAYER_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "common/model/kv_format.h"
#include "kernels/check/workbench.h"
#include "kernels/ops/attention.h"

namespace nybble::kernel_checks {

struct Heads {
  int queries() const { return first_query.back(); }
  int kv() const { return static_cast<int>(first_query.size()) - 1; }
  int qkv_cols() const { return (queries() + 2 * kv()) * size; }

  std::vector<int32_t> first_query;  // As in HeadSlice.
  int size = 0;

  bool operator==(const Heads&) const = default;
};

// A cache whose pages lie in a shuffled order, and the operations that write and read it. A row's
// inputs depend on its slot and position alone, so two back ends, or two ways of cutting a
// sequence into chunks, get the same ones.
class AttentionLayer {
 public:
  static constexpr int kSlots = 3;

  // Positions [first, first + count) of a slot.
  struct Chunk {
    int slot = 0;
    int first = 0;
    int count = 0;
  };

  AttentionLayer(Workbench& device, const Heads& heads, KvFormat format,
                 size_t pages_per_slot = 12);

  // Returns the outputs of the chunks' rows, or with `attends` false, their rotated inputs.
  Values Step(const std::vector<Chunk>& chunks, bool attends = true);

  // The parts of Step, for a step with several layers: Write fills the cache and returns the
  // operation that attends to it, which still needs an `out`, and a plan from Outline.
  AttendOp Write(const std::vector<Chunk>& chunks);
  AttentionOutline Outline() const { return {rows_, heads_.first_query, heads_.size, window}; }

  // Moves full pages of a slot to the host tier, and overwrites them on the device with NaN.
  void Spill(int slot, const std::vector<int>& indices);

  std::vector<std::byte> Bytes(const PoolView& pool);
  const KvView& cache() const { return cache_; }
  const HeadSlice& slice() const { return slice_; }

  // The options of WriteKvOp and AttendOp.
  int rotary = 0;
  int window = 0;
  Values slopes;
  Values sinks;
  std::optional<float> score_scale;
  float score_cap = 0;
  float query_growth = 0;
  int query_growth_length = 0;
  // A second layer, which has only queries, attends in place of the one that writes the cache.
  bool queries_only = false;

  // Changes a row's random queries, keys and values.
  std::function<void(int position, Values& row)> edit_row;

 private:
  PoolView NewPool(KvFormat format, int seed);

  Workbench& device_;
  size_t pages_per_slot_;
  Heads heads_;
  HeadSlice slice_;
  KvView cache_;
  std::vector<TokenRef> rows_;  // Of the latest Write.
  std::span<int32_t> host_table_;
  int spilled_ = 0;
};

}  // namespace nybble::kernel_checks

#endif  // NYBBLE_KERNELS_CHECK_ATTENTION_LAYER_H_
