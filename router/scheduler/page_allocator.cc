#include "router/scheduler/page_allocator.h"

#include <algorithm>
#include <cstddef>
#include <vector>

#include "absl/log/check.h"

namespace nybble {
namespace {

// Frees from the back, so that the pool hands the pages out again in the same order.
template <typename Pages>
void FreeAllBut(size_t keep, Pages& pages, IdPool& pool) {
  for (; pages.size() > keep; pages.pop_back()) pool.Free(pages.back());
}

}  // namespace

PageAllocator::PageAllocator(const Capacity& capacity)
    : seals_pages_(capacity.seals_pages),
      window_(capacity.window),
      stored_(seals_pages_ ? capacity.sealed_pages : capacity.open_pages),
      staging_(seals_pages_ ? capacity.open_pages : 0) {}

int PageAllocator::MissingPages(const PageTable& table, int length) const {
  const int pages = (std::min(length, table.max_length) + kPageTokens - 1) / kPageTokens;
  const int stored = seals_pages_ ? pages - 1 : pages;  // Page 0 is never sealed.
  return std::max(0, stored - table.passed - static_cast<int>(table.stored.size()));
}

int PageAllocator::StagingNeed(const PageTable& table) const {
  if (!seals_pages_) return 0;
  return table.max_length > kPageTokens ? 2 : 1;
}

bool PageAllocator::CanAdmit(const PageTable& table, int stored_pages) const {
  if (stored_pages > stored_.available()) return false;
  if (!seals_pages_) return true;
  return staging_.available() > 0 && staging_set_aside_ + StagingNeed(table) <= staging_.size();
}

void PageAllocator::Admit(PageTable& table, int length) {
  staging_set_aside_ += StagingNeed(table);
  CHECK(Grow(table, length));
}

bool PageAllocator::Grow(PageTable& table, int length) {
  const int missing = MissingPages(table, length);
  if (missing > stored_.available()) return false;
  for (int i = 0; i < missing; ++i) table.stored.push_back(stored_.Take());
  return true;
}

void PageAllocator::Assign(PageTable& table, SequenceStep& step) {
  for (; table.assigned * kPageTokens < step.position + step.token_count; ++table.assigned) {
    const int index = table.assigned;
    if (!seals_pages_) {
      step.pages.push_back({.index = index, .open_page = table.stored[index - table.passed]});
      continue;
    }
    if (staging_.available() == 0) {
      step.token_count = (index * kPageTokens) - step.position;
      return;
    }
    table.staging.push_back(staging_.Take());
    step.pages.push_back(
        {.index = index,
         .open_page = table.staging.back(),
         .sealed_page = index == 0 ? kNoPage : table.stored[index - 1 - table.passed]});
  }
}

void PageAllocator::FreeSealed(PageTable& table, int length) {
  if (table.staging.size() < 2) return;
  const bool last_is_open = length % kPageTokens != 0;
  if (last_is_open) std::swap(table.staging[1], table.staging.back());
  FreeAllBut(last_is_open ? 2 : 1, table.staging, staging_);
}

void PageAllocator::FreePassed(PageTable& table, int length) {
  if (window_ == 0) return;
  const int pages = (length + 1 - window_) / kPageTokens;
  for (; table.passed < (seals_pages_ ? pages - 1 : pages); ++table.passed) {
    stored_.Free(table.stored.front());
    table.stored.pop_front();
  }
}

void PageAllocator::Release(PageTable& table) {
  staging_set_aside_ -= StagingNeed(table);
  FreeAllBut(0, table.stored, stored_);
  FreeAllBut(0, table.staging, staging_);
  table.assigned = table.passed = 0;
}

int MaxRunningSequences(const Capacity& capacity) {
  const int pages_each = capacity.max_total_tokens > kPageTokens ? 2 : 1;
  return std::clamp(capacity.open_pages / pages_each, 1, capacity.slots);
}

}  // namespace nybble
