// A block's shared memory, which notices two threads meeting at a word without a barrier between.
//
// Each 4-byte word has a stamp for its last write and one for its last read. A stamp is the epoch,
// which grows at each barrier, plus the thread's index. So a stamp that is not below the epoch, and
// is not this thread's, shows that another thread has been there since the last barrier.
#ifndef NYBBLE_TESTS_SIMT_SHARED_MEMORY_H_
#define NYBBLE_TESTS_SIMT_SHARED_MEMORY_H_

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <vector>

#include "tests/simt/grid.h"

namespace simt {

class WatchedMemory {
 public:
  // For a new block. The contents are NaN in every floating-point type.
  void Reset(size_t bytes);
  void PassBarrier();

  std::byte* data() { return storage_.data() + kMarginBytes; }

  // Whether an address is inside, or not far outside.
  bool IsNear(const void* address) const {
    return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(storage_.data()) <
           kStorageBytes;
  }

  // Returns a description of what is wrong with the access, or null.
  const char* Check(const void* address, size_t bytes, Access access, int thread) {
    const size_t offset = OffsetOf(address);
    if (offset > bytes_ || bytes > bytes_ - offset) {
      return "shared memory is accessed out of bounds";
    }
    const Stamp ours = epoch_ + (access == Access::kAtomic ? kAtomics : thread);
    if (bytes == sizeof(FourStamps) && offset % 4 == 0 && StampFour(offset / 4, access, ours)) {
      return nullptr;
    }
    return StampEach(offset, bytes, access, ours);
  }

  // Between these two, any access to a copy's destination is wrong. Its end counts as a write.
  void StartCopy(const void* address, size_t bytes) { StampWrites(address, bytes, kInFlight); }
  void FinishCopy(const void* address, size_t bytes, int thread) {
    StampWrites(address, bytes, epoch_ + thread);
  }

 private:
  using Stamp = int32_t;
  using FourStamps = Stamp __attribute__((vector_size(16)));

  static constexpr size_t kMarginBytes = 256 << 10;
  static constexpr size_t kStorageBytes = 3 * kMarginBytes;

  // These two stand for a thread in a stamp.
  static constexpr Stamp kSeveral = 1024;
  static constexpr Stamp kAtomics = 1025;
  static constexpr Stamp kEpochStep = 2048;
  static constexpr Stamp kInFlight = std::numeric_limits<Stamp>::max();

  size_t OffsetOf(const void* address) { return static_cast<const std::byte*>(address) - data(); }

  const char* StampEach(size_t offset, size_t bytes, Access access, Stamp ours);

  // The same for 16 bytes at once, as most accesses are. At a conflict it only returns false.
  bool StampFour(size_t word, Access access, Stamp ours) {
    FourStamps writes;
    FourStamps reads;
    std::memcpy(&writes, &writes_[word], sizeof(writes));
    std::memcpy(&reads, &reads_[word], sizeof(reads));
    const FourStamps others_read = (reads >= epoch_) & (reads != ours);
    FourStamps conflicts = (writes >= epoch_) & (writes != ours);
    if (access != Access::kRead) conflicts |= others_read;
    const auto halves = std::bit_cast<std::array<uint64_t, 2>>(conflicts);
    if ((halves[0] | halves[1]) != 0) return false;
    const FourStamps stamps = (others_read & (epoch_ + kSeveral)) | (~others_read & ours);
    std::memcpy(access == Access::kRead ? &reads_[word] : &writes_[word], &stamps, sizeof(stamps));
    return true;
  }

  void StampWrites(const void* address, size_t bytes, Stamp stamp) {
    std::fill_n(&writes_[OffsetOf(address) / 4], bytes / 4, stamp);
  }

  std::vector<std::byte> storage_ = std::vector<std::byte>(kStorageBytes);
  std::vector<Stamp> writes_ = std::vector<Stamp>(kMarginBytes / 4);
  std::vector<Stamp> reads_ = std::vector<Stamp>(kMarginBytes / 4);
  size_t bytes_ = 0;
  Stamp epoch_ = kEpochStep;
};

}  // namespace simt

#endif  // NYBBLE_TESTS_SIMT_SHARED_MEMORY_H_
