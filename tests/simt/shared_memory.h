// A block's shared memory, which notices two threads meeting at a word without a barrier between.
#ifndef NYBBLE_TESTS_SIMT_SHARED_MEMORY_H_
#define NYBBLE_TESTS_SIMT_SHARED_MEMORY_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "tests/simt/grid.h"

namespace simt {

class WatchedMemory {
 public:
  // For a new block. The contents are NaN in every floating-point type.
  void Reset(size_t bytes);
  void PassBarrier() { ++epoch_; }

  std::byte* data() { return storage_.data() + kMarginBytes; }

  // Whether an address is inside, or not far outside.
  bool IsNear(const void* address) const {
    return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(storage_.data()) <
           storage_.size();
  }

  // Returns a description of what is wrong with the access, or null.
  const char* Check(const void* address, size_t bytes, Access access, int thread);

  // While a copy is in flight, any access to its destination is wrong.
  void SetInFlight(const void* address, size_t bytes, bool in_flight);

 private:
  static constexpr size_t kMarginBytes = 256 << 10;

  // The last write and the last read, each valid within its epoch: the time between two barriers.
  struct Word {
    uint64_t write_epoch = 0;
    uint64_t read_epoch = 0;
    int writer = 0;
    int reader = 0;
    bool in_flight = false;
  };

  std::vector<std::byte> storage_ = std::vector<std::byte>(3 * kMarginBytes);
  std::vector<Word> words_ = std::vector<Word>(kMarginBytes / 4);
  size_t bytes_ = 0;
  uint64_t epoch_ = 0;
};

}  // namespace simt

#endif  // NYBBLE_TESTS_SIMT_SHARED_MEMORY_H_
