#include "shard/cache/kv_cache.h"

#include <span>

#include "absl/strings/str_cat.h"
#include "common/rounding.h"

namespace nybble {

KvCache::KvCache(const CacheShape& shape, const Capacity& capacity, Backend& backend,
                 Allocations& memory)
    : shape_(shape), capacity_(capacity), backend_(backend) {
  const auto new_pool = [&](KvFormat format, int64_t bytes) {
    return Pool{format, memory.NewSpan<std::byte>(bytes),
                memory.NewTable<int32_t>(capacity.slots + 1,
                                         DivideUp(capacity.max_total_tokens, kPageTokens))};
  };
  open_ = new_pool(KvFormat::kFp16, (capacity.open_pages + 1) * shape.OpenPageBytes());
  sealed_ = new_pool(shape.format, capacity.sealed_pages * shape.SealedPageBytes());
  if (memory.status().ok()) SetEntry(open_, capacity.slots, 0, capacity.open_pages);
}

int64_t KvCache::OverheadBytes(const CacheShape& shape, int slots, int max_tokens) {
  const int64_t table_bytes = sizeof(int32_t) * (slots + 1) * DivideUp(max_tokens, kPageTokens);
  return shape.OpenPageBytes() + 2 * table_bytes;
}

absl::Status KvCache::Assign(int slot, const PageAssignment& page) {
  const auto within = [](int value, int64_t count) { return value >= 0 && value < count; };
  const bool seals = Layer(0).Seals(page.index);
  if (!within(page.index, static_cast<int64_t>(open_.table.stride)) ||
      !within(page.open_page, capacity_.open_pages) ||
      (seals && !within(page.sealed_page, capacity_.sealed_pages))) {
    return absl::InternalError(
        absl::StrCat("page ", page.index, " of slot ", slot, " is outside the cache"));
  }
  SetEntry(open_, slot, page.index, page.open_page);
  if (seals) SetEntry(sealed_, slot, page.index, page.sealed_page);
  return absl::OkStatus();
}

KvView KvCache::Layer(int layer) const { return {ViewOf(open_, layer), ViewOf(sealed_, layer)}; }

void KvCache::SetEntry(const Pool& pool, int slot, int index, int32_t page) {
  backend_.Upload(std::as_bytes(std::span(&page, 1)), pool.table.Row(slot) + index);
}

PoolView KvCache::ViewOf(const Pool& pool, int layer) const {
  const HeadLayout layout = LayoutOf(pool.format, shape_.head_size);
  const size_t layer_bytes = shape_.kv_heads * layout.Bytes();
  return {.layout = layout,
          .data = pool.pages.data == nullptr ? nullptr : pool.pages.data + layer * layer_bytes,
          .page_stride = shape_.layer_count * layer_bytes,
          .table = pool.table};
}

}  // namespace nybble
