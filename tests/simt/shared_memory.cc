#include "tests/simt/shared_memory.h"

#include <algorithm>

namespace simt {

void WatchedMemory::Reset(size_t bytes) {
  bytes_ = bytes;
  std::memset(data(), 0xFF, bytes);
  PassBarrier();
}

void WatchedMemory::PassBarrier() {
  epoch_ += kEpochStep;
  if (epoch_ < kInFlight - 2 * kEpochStep) return;
  // The epoch would overflow, so it starts again, without the old stamps.
  std::ranges::replace_if(writes_, [](Stamp stamp) { return stamp != kInFlight; }, 0);
  std::ranges::fill(reads_, 0);
  epoch_ = kEpochStep;
}

const char* WatchedMemory::StampEach(size_t offset, size_t bytes, Access access, Stamp ours) {
  const auto is_of_another = [&](Stamp stamp) { return stamp >= epoch_ && stamp != ours; };
  for (size_t word = offset / 4; word * 4 < offset + bytes; ++word) {
    if (writes_[word] == kInFlight) return "shared memory is accessed before the wait for its copy";
    if (is_of_another(writes_[word])) return "a barrier is missing after a write to shared memory";
    const bool others_read = is_of_another(reads_[word]);
    if (access == Access::kRead) {
      reads_[word] = others_read ? epoch_ + kSeveral : ours;
    } else if (others_read) {
      return "a barrier is missing before a write to shared memory";
    } else {
      writes_[word] = ours;
    }
  }
  return nullptr;
}

}  // namespace simt
