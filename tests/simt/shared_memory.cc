#include "tests/simt/shared_memory.h"

#include <algorithm>

namespace simt {
namespace {

// Stand for a thread in a Word.
constexpr int kSeveral = -1;
constexpr int kAtomics = -2;

}  // namespace

void WatchedMemory::Reset(size_t bytes) {
  bytes_ = bytes;
  std::fill_n(data(), bytes, std::byte{0xFF});
  PassBarrier();
}

const char* WatchedMemory::Check(const void* address, size_t bytes, Access access, int thread) {
  const size_t offset = static_cast<const std::byte*>(address) - data();
  if (offset > bytes_ || bytes > bytes_ - offset) return "shared memory is accessed out of bounds";
  if (access == Access::kAtomic) thread = kAtomics;
  for (size_t index = offset / 4; index * 4 < offset + bytes; ++index) {
    Word& word = words_[index];
    if (word.in_flight) return "shared memory is accessed before the wait for its copy";
    if (word.write_epoch == epoch_ && word.writer != thread) {
      return "a barrier is missing after a write to shared memory";
    }
    const bool others_read = word.read_epoch == epoch_ && word.reader != thread;
    if (access == Access::kRead) {
      word.reader = others_read ? kSeveral : thread;
      word.read_epoch = epoch_;
      continue;
    }
    if (others_read) return "a barrier is missing before a write to shared memory";
    word.writer = thread;
    word.write_epoch = epoch_;
  }
  return nullptr;
}

void WatchedMemory::SetInFlight(const void* address, size_t bytes, bool in_flight) {
  const size_t first = (static_cast<const std::byte*>(address) - data()) / 4;
  for (size_t i = 0; i < bytes / 4; ++i) words_[first + i].in_flight = in_flight;
}

}  // namespace simt
