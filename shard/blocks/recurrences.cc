#include "shard/blocks/recurrences.h"

#include <utility>

namespace nybble::blocks {

size_t Recurrences::Declare(const Convolution& convolution) {
  convolutions_.push_back(convolution);
  const size_t floats = ConvolveOp::StateFloats(convolution.width, convolution.channels);
  return std::exchange(state_floats_, state_floats_ + floats);
}

size_t Recurrences::Declare(const DeltaHeads& heads) {
  delta_rules_.push_back(heads);
  return std::exchange(state_floats_, state_floats_ + heads.StateFloats());
}

void Recurrences::Allocate(int max_rows, Allocations& memory) {
  if (state_floats_ == 0) return;
  runs_ = memory.NewSpan<StateRun>(max_rows);
  stores_ = memory.NewSpan<StateStores>(max_rows);
}

void Recurrences::Plan(std::span<const StateRun> runs, std::span<const StateStores> stores,
                       Backend& backend) {
  if (state_floats_ == 0) return;
  runs_.size = runs.size();
  stores_.size = stores.size();
  backend.Upload(std::as_bytes(runs), runs_.data);
  backend.Upload(std::as_bytes(stores), stores_.data);
}

StateAccess Recurrences::Access(DeviceTable<float> states, size_t first_float) const {
  if (states.data != nullptr) states.data += first_float;  // A warm-up has no states.
  return {runs_, stores_, states};
}

}  // namespace nybble::blocks
