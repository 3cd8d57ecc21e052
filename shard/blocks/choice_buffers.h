// The memory for what the rows of a step choose from a bank.

#ifndef NYBBLE_SHARD_BLOCKS_CHOICE_BUFFERS_H_
#define NYBBLE_SHARD_BLOCKS_CHOICE_BUFFERS_H_

#include <algorithm>

#include "kernels/backend/allocations.h"
#include "kernels/ops/banks.h"

namespace nybble::blocks {

// One set of choices at a time, which all layers share as they do the workspace.
class ChoiceBuffers {
 public:
  void Declare(int per_row, int member_count) {
    most_per_row_ = std::max(most_per_row_, per_row);
    most_members_ = std::max(most_members_, member_count);
  }
  int most_per_row() const { return most_per_row_; }  // 0 if nothing was declared.

  void Allocate(int max_rows, Allocations& memory) {
    if (most_per_row_ == 0) return;
    const size_t choices = size_t{1} * max_rows * most_per_row_;
    members_ = memory.NewSpan<int32_t>(choices);
    groups_ = memory.NewSpan<int32_t>(GroupInts(choices, most_members_));
    weights_ = memory.NewSpan<float>(choices);
  }

  Choices Get(int rows, int per_row, int member_count) const {
    return {members_.First(size_t{1} * rows * per_row), per_row, member_count, groups_};
  }
  DeviceSpan<float> WeightsOf(const Choices& choices) const {
    return weights_.First(choices.members.size);
  }

 private:
  int most_per_row_ = 0;
  int most_members_ = 0;
  DeviceSpan<int32_t> members_;
  DeviceSpan<int32_t> groups_;
  DeviceSpan<float> weights_;
};

}  // namespace nybble::blocks

#endif  // NYBBLE_SHARD_BLOCKS_CHOICE_BUFFERS_H_
