#include "tests/ptx/slot_sharing.h"

#include <numeric>
#include <optional>
#include <vector>

namespace ptx {
namespace {

struct Lifetime {
  std::optional<size_t> first_block;
  size_t last_step = 0;
  bool is_temporary = false;  // It is used in one basic block alone, which writes it first.
};

std::vector<Lifetime> FindLifetimes(const Kernel& kernel) {
  const std::vector<Step>& steps = kernel.steps;
  std::vector<bool> starts_block(steps.size() + 1);
  for (size_t index = 0; index < steps.size(); ++index) {
    if (!GoesOnToNext(steps[index].flow)) {
      starts_block[index + 1] = starts_block[steps[index].target] = true;
    }
  }
  std::vector<Lifetime> lifetimes(kernel.slot_count);
  for (size_t index = 0, block = 0; index < steps.size(); ++index) {
    if (starts_block[index]) block = index;
    const Step& step = steps[index];
    // Backwards, because a step reads its inputs before it writes its outputs.
    for (int i = step.slot_count - 1; i >= 0; --i) {
      Lifetime& lifetime = lifetimes[step.slots[i]];
      if (!lifetime.first_block) lifetime = {block, index, i < step.output_count};
      if (lifetime.first_block != block) lifetime.is_temporary = false;
      lifetime.last_step = index;
    }
  }
  return lifetimes;
}

}  // namespace

void ShareSlots(Kernel& kernel) {
  const std::vector<Lifetime> lifetimes = FindLifetimes(kernel);
  std::vector<std::optional<SlotIndex>> renumbered(kernel.slot_count);
  SlotIndex count = kSpecialRegisters.size();
  std::iota(renumbered.begin(), renumbered.begin() + count, SlotIndex{0});
  for (Constant& constant : kernel.constants) {
    renumbered[constant.slot] = count;
    constant.slot = count++;
  }

  std::vector<SlotIndex> vacant;
  for (size_t index = 0; index < kernel.steps.size(); ++index) {
    Step original = kernel.steps[index];
    for (SlotIndex& slot : kernel.steps[index].used_slots()) {
      if (!renumbered[slot] && lifetimes[slot].is_temporary && !vacant.empty()) {
        renumbered[slot] = vacant.back();
        vacant.pop_back();
      }
      if (!renumbered[slot]) renumbered[slot] = count++;
      slot = *renumbered[slot];
    }
    // Only now, so that no output takes the slot of one of its own step's inputs.
    for (const SlotIndex slot : original.used_slots()) {
      if (!lifetimes[slot].is_temporary || lifetimes[slot].last_step != index) continue;
      if (renumbered[slot]) vacant.push_back(*renumbered[slot]);
      renumbered[slot].reset();
    }
  }
  kernel.slot_count = count;
}

}  // namespace ptx
