// Runs a translated kernel on one warp, inside a fiber of the emulator.
#ifndef NYBBLE_TESTS_PTX_WARP_H_
#define NYBBLE_TESTS_PTX_WARP_H_

#include <atomic>
#include <cstddef>
#include <string>

#include "tests/ptx/kernel.h"

namespace ptx {

// What a step works on. It may write all lanes of its outputs, because those that are not active
// get their old values back. Only its effects on memory must keep to the active lanes.
struct Warp {
  Slot& At(const Step& step, int index) const { return slots[step.slots[index]]; }

  const Kernel& kernel;
  Slot* slots;
  const std::byte* args;
  std::byte* shared;
  std::byte* locals;  // [kLanes][kMostLocalBytes]
  LaneMask active = kAllLanes;
};

// The lanes in which a predicate is true. Those that are not active may hold any number.
inline LaneMask LanesWhere(const Slot& predicate) {
  LaneMask lanes = 0;
  for (int lane = 0; lane < kLanes; ++lane) lanes |= (predicate[lane] & 1) << lane;
  return lanes;
}

// A kernel as the emulator launches it.
class RunnableKernel : public simt::KernelEntry {
 public:
  explicit RunnableKernel(Kernel kernel);

  bool has_run() const { return has_run_; }

 private:
  static void RunWarp(const simt::KernelEntry& entry, const void* args);

  Kernel kernel_;
  std::string readable_name_;
  mutable std::atomic<bool> has_run_ = false;
};

}  // namespace ptx

#endif  // NYBBLE_TESTS_PTX_WARP_H_
