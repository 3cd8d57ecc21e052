#include "shard/state/kv_cache.h"

#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/base/rounding.h"

namespace nybble::state {

KvCache::KvCache(const CacheShape& shape, const Capacity& capacity, Backend& backend,
                 Allocations& memory)
    : shape_(shape), layout_(LayOutCache(shape)), capacity_(capacity), backend_(backend) {
  const size_t tables = layout_.groups.size() * (capacity.slots + 1);
  const size_t entries = DivideUp(capacity.max_total_tokens, kPageTokens);
  const auto new_pool = [&](KvFormat format, size_t page_bytes, int pages) {
    return Pool{format, page_bytes, memory.NewSpan<std::byte>(pages * page_bytes).data,
                memory.NewTable<int32_t>(tables, entries)};
  };
  open_ = new_pool(KvFormat::kFp16, layout_.page.open, capacity.open_pages + 1);
  sealed_ = new_pool(shape.format, layout_.page.sealed, capacity.sealed_pages);
  if (capacity.host_pages > 0) {
    host_ = {shape.format,
             static_cast<size_t>(layout_.page.history()),
             memory.NewHostSpan<std::byte>(capacity.host_pages * layout_.page.history()).data(),
             {memory.NewHostSpan<int32_t>(tables * entries).data(), entries}};
  }
  states_ = memory.NewTable<float>(capacity.states, shape.state_floats);
  host_states_ = memory.NewHostSpan<std::byte>(capacity.host_states * state_bytes());
  if (!memory.status().ok()) return;
  // The spare page follows the others. Nobody reads what padding rows compute, so groups share it.
  for (int group = 0; group < std::ssize(layout_.groups); ++group) {
    backend.Upload(std::as_bytes(std::span(&capacity.open_pages, 1)),
                   TableOf(open_, group, capacity.slots));
  }
}

int64_t KvCache::OverheadBytes(const CacheShape& shape, int slots, int max_tokens) {
  const CacheLayout layout = LayOutCache(shape);
  const int64_t table_bytes =
      sizeof(int32_t) * layout.groups.size() * (slots + 1) * DivideUp(max_tokens, kPageTokens);
  return layout.page.open + 2 * table_bytes;
}

bool KvCache::IsValid(const PageAssignment& page) const {
  const auto none_or_below = [](int value, int count) { return value >= kNoPage && value < count; };
  const bool seals = shape_.format != KvFormat::kFp16 && page.index > 0;
  const int on_device = seals ? page.sealed_page : page.open_page;
  return page.group >= 0 && page.group < std::ssize(layout_.groups) && page.index >= 0 &&
         std::cmp_less(page.index, open_.tables.stride) &&
         (on_device == kNoPage) != (page.host_page == kNoPage) &&
         none_or_below(page.open_page, capacity_.open_pages) &&
         none_or_below(page.sealed_page, capacity_.sealed_pages) &&
         none_or_below(page.host_page, capacity_.host_pages);
}

absl::Status KvCache::Assign(int slot, std::span<const PageAssignment> pages) {
  for (const PageAssignment& page : pages) {
    if (!IsValid(page)) {
      return absl::InternalError(
          absl::StrCat("page ", page.index, " of slot ", slot, " is outside the cache"));
    }
    if (capacity_.host_pages > 0) TableOf(host_, page.group, slot)[page.index] = page.host_page;
  }
  UploadEntries(open_, slot, pages, &PageAssignment::open_page);
  UploadEntries(sealed_, slot, pages, &PageAssignment::sealed_page);
  return absl::OkStatus();
}

// Adjacent entries of a table go in one copy, because a prefix hit brings thousands.
void KvCache::UploadEntries(const Pool& pool, int slot, std::span<const PageAssignment> pages,
                            int32_t PageAssignment::* entry) {
  std::vector<int32_t> run;
  for (size_t i = 0; i < pages.size(); ++i) {
    const PageAssignment& page = pages[i];
    if (page.*entry == kNoPage) continue;
    run.push_back(page.*entry);
    const int end = page.index + 1;
    const bool goes_on = i + 1 < pages.size() && pages[i + 1].group == page.group &&
                         pages[i + 1].index == end && pages[i + 1].*entry != kNoPage;
    if (goes_on) continue;
    backend_.Upload(std::as_bytes(std::span(run)),
                    TableOf(pool, page.group, slot) + end - run.size());
    run.clear();
  }
}

absl::Status KvCache::Move(const PageMove& move) {
  const DeviceSpan<std::byte> device = BytesOf(move.pool, move.device_page);
  const bool is_state = move.pool == PoolKind::kState;
  if (device.size == 0 || move.pool == PoolKind::kOpen || move.host_page < 0 ||
      move.host_page >= (is_state ? capacity_.host_states : capacity_.host_pages)) {
    return absl::InternalError("a page would move outside the cache");
  }
  std::byte* tier = is_state ? host_states_.data() : host_.pages;
  const std::span host(tier + move.host_page * device.size, device.size);
  move.to_host ? backend_.Download(device.data, host) : backend_.UploadInOrder(host, device.data);
  return absl::OkStatus();
}

size_t KvCache::SizeOf(PoolKind pool) const {
  if (pool == PoolKind::kState) return state_bytes();
  return pool == PoolKind::kOpen ? layout_.page.open : layout_.page.history();
}

DeviceSpan<std::byte> KvCache::BytesOf(PoolKind pool, int id) const {
  std::byte* first = open_.pages;
  int count = capacity_.open_pages;
  if (pool == PoolKind::kState) {
    first = reinterpret_cast<std::byte*>(states_.data);
    count = capacity_.states;
  } else if (pool != PoolKind::kOpen && capacity_.seals_pages) {
    first = sealed_.pages;
    count = capacity_.sealed_pages;
  }
  if (id < 0 || id >= count) return {};
  return {first + id * SizeOf(pool), SizeOf(pool)};
}

KvView KvCache::Layer(int index, bool with_host) const {
  return {ViewOf(open_, index), ViewOf(sealed_, index),
          with_host ? ViewOf(host_, index) : PoolView()};
}

PoolView KvCache::ViewOf(const Pool& pool, int layer) const {
  const HeadLayout head = LayoutOf(pool.format, shape_.layers[layer].head_size);
  const CacheLayout::Place& place = layout_.places[layer];
  if (pool.tables.data == nullptr) return {.layout = head};
  return {.layout = head,
          .data = pool.pages == nullptr ? nullptr : pool.pages + place.first_head * head.Bytes(),
          .page_stride = pool.page_bytes,
          .table = {TableOf(pool, place.group, 0), pool.tables.stride}};
}

}  // namespace nybble::state
