// The recurrent operations of a shard's blocks, and how a step's rows use their state.

#ifndef NYBBLE_SHARD_BLOCKS_RECURRENCES_H_
#define NYBBLE_SHARD_BLOCKS_RECURRENCES_H_

#include <cstddef>
#include <span>
#include <vector>

#include "kernels/backend/allocations.h"
#include "kernels/backend/backend.h"

namespace nybble::blocks {

// All operations of all layers lie side by side in one state, so a snapshot is one run of memory.
class Recurrences {
 public:
  struct Convolution {
    int width = 0;
    int channels = 0;
  };

  // These return where the operation's floats begin within a state.
  size_t Declare(const Convolution& convolution);
  size_t Declare(const DeltaHeads& heads);

  const std::vector<Convolution>& convolutions() const { return convolutions_; }
  const std::vector<DeltaHeads>& delta_rules() const { return delta_rules_; }
  size_t state_floats() const { return state_floats_; }  // 0 if no block is recurrent.

  void Allocate(int max_rows, Allocations& memory);

  // Precedes each step. The arguments are as in StateAccess, but in host memory.
  void Plan(std::span<const StateRun> runs, std::span<const StateStores> stores, Backend& backend);

  StateAccess Access(DeviceTable<float> states, size_t first_float) const;

 private:
  std::vector<Convolution> convolutions_;
  std::vector<DeltaHeads> delta_rules_;
  size_t state_floats_ = 0;
  DeviceSpan<StateRun> runs_;  // The sizes of these two are those of the last plan.
  DeviceSpan<StateStores> stores_;
};

}  // namespace nybble::blocks

#endif  // NYBBLE_SHARD_BLOCKS_RECURRENCES_H_
