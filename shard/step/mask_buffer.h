// Brings a step's token masks to the sampler.

#ifndef NYBBLE_SHARD_STEP_MASK_BUFFER_H_
#define NYBBLE_SHARD_STEP_MASK_BUFFER_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "common/protocol/token_mask.h"
#include "kernels/backend/allocations.h"
#include "kernels/backend/backend.h"
#include "kernels/ops/sampling.h"

namespace nybble::step {

class MaskBuffer {
 public:
  MaskBuffer() = default;  // For a shard that does not sample.
  MaskBuffer(int rows, int vocab_size, Allocations& memory);

  bool Fits(const TokenMask& mask) const { return mask.empty() || mask.size() == masks_.stride; }

  // Gives `op` the masks of its rows, which are those of `masks` from `first` on. Rows past the end
  // of `masks` have none. If no row has one, it does nothing.
  void Upload(std::span<const TokenMask> masks, size_t first, SampleOp& op, Backend& backend) const;

 private:
  DeviceSpan<int32_t> mask_of_row_;
  DeviceTable<uint32_t> masks_;
};

}  // namespace nybble::step

#endif  // NYBBLE_SHARD_STEP_MASK_BUFFER_H_
