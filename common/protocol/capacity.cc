#include "common/protocol/capacity.h"

#include <algorithm>
#include <ranges>

namespace nybble::inline protocol {

int64_t Capacity::PagesHeldFor(int page_count) const {
  int64_t pages = 0;
  for (const StateGroup& group : groups) pages += std::min(page_count, group.MostPagesSeen());
  return pages;
}

int Capacity::LongestSequence() const {
  const auto lengths = std::views::iota(0, kAnyLength / kPageTokens + 1);  // In pages.
  const auto too_long = std::ranges::partition_point(lengths, [this](int page_count) {
    return PagesHeldFor(page_count - first_history_page()) <= HistoryPages();
  });
  return *(too_long - 1) * kPageTokens;
}

void Capacity::LowerTo(const Capacity& other) {
  for (int32_t Capacity::* count :
       {&Capacity::slots, &Capacity::open_pages, &Capacity::sealed_pages,
        &Capacity::max_step_tokens, &Capacity::max_total_tokens, &Capacity::host_pages,
        &Capacity::states, &Capacity::host_states, &Capacity::disk_page_buffers,
        &Capacity::disk_state_buffers}) {
    this->*count = std::min(this->*count, other.*count);
  }
}

}  // namespace nybble::inline protocol
