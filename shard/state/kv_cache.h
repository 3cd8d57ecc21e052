// A shard's pools of KV pages and recurrent states, and the page table of each slot and state
// group. The router decides what goes where.

#ifndef NYBBLE_SHARD_STATE_KV_CACHE_H_
#define NYBBLE_SHARD_STATE_KV_CACHE_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "common/protocol/capacity.h"
#include "common/protocol/step.h"
#include "kernels/backend/allocations.h"
#include "kernels/backend/backend.h"
#include "kernels/formats/kv_layout.h"
#include "shard/state/cache_layout.h"
#include "shard/state/cache_shape.h"

namespace nybble::state {

class KvCache {
 public:
  // The groups are those of LayOutCache(shape). Slot number `capacity.slots` is a spare with one
  // page, for the rows that pad a batch.
  KvCache(const CacheShape& shape, const Capacity& capacity, Backend& backend, Allocations& memory);

  // The most that the tables and the spare page add to bytes().
  static int64_t OverheadBytes(const CacheShape& shape, int slots, int max_tokens);

  // Enters `pages` into the slot's tables. No step that reads host pages may be in flight.
  absl::Status Assign(int slot, std::span<const PageAssignment> pages);
  // For a move to or from the host tier.
  absl::Status Move(const PageMove& move);

  // A page or a state on the device. It is empty if there is no such one.
  DeviceSpan<std::byte> BytesOf(PoolKind pool, int id) const;
  size_t SizeOf(PoolKind pool) const;

  DeviceTable<float> states() const { return states_; }

  // `index` counts CacheShape::layers. Only a step that reads host pages needs `with_host`.
  KvView Layer(int index, bool with_host = false) const;

  // Of the pages and states that the router gives out, on the device and on the host.
  int64_t bytes() const {
    return capacity_.open_pages * layout_.page.open + capacity_.sealed_pages * layout_.page.sealed +
           capacity_.states * state_bytes();
  }
  int64_t host_bytes() const {
    return capacity_.host_pages * layout_.page.history() + capacity_.host_states * state_bytes();
  }

 private:
  struct Pool {
    KvFormat format = KvFormat::kFp16;
    size_t page_bytes = 0;
    std::byte* pages = nullptr;
    DeviceTable<int32_t> tables;  // [group][slot, the spare too][page index]
  };

  int32_t* TableOf(const Pool& pool, int group, int slot) const {
    return pool.tables.Row(group * (capacity_.slots + 1) + slot);
  }
  int64_t state_bytes() const { return static_cast<int64_t>(shape_.state_floats * sizeof(float)); }
  bool IsValid(const PageAssignment& page) const;
  void UploadEntries(const Pool& pool, int slot, std::span<const PageAssignment> pages,
                     int32_t PageAssignment::* entry);
  PoolView ViewOf(const Pool& pool, int layer) const;

  CacheShape shape_;
  CacheLayout layout_;
  Capacity capacity_;
  Backend& backend_;
  Pool open_;
  Pool sealed_;
  Pool host_;  // Its tables are in host memory too.
  DeviceTable<float> states_;
  std::span<std::byte> host_states_;
};

}  // namespace nybble::state

#endif  // NYBBLE_SHARD_STATE_KV_CACHE_H_
