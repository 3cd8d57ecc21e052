// The lanes of a warp run in lockstep until a branch parts them into paths. The path that is
// earliest in the kernel then runs first, and paths join where they meet. A path that comes to an
// instruction for the whole warp waits there while the others run, as on a GPU.
#include "tests/ptx/warp.h"

#include <algorithm>
#include <array>
#include <boost/core/demangle.hpp>
#include <numeric>
#include <utility>
#include <vector>

namespace ptx {
namespace {

constexpr int kMostWarps = 32;
constexpr int kMostOutputSlots = 8;

struct Path {
  uint32_t step = 0;
  LaneMask lanes = 0;
};

// A fault abandons the fiber without unwinding it, so this class owns no memory on the heap.
class Paths {
 public:
  Paths(Warp& warp, std::span<const Step> steps) : warp_(warp), steps_(steps) {}

  void RunToTheEnd() {
    Add({0, kAllLanes});
    while (count_ > 0) {
      Path* const end = paths_.data() + count_;
      Path* const next = std::find_if(paths_.data(), end, [&](Path path) { return CanRun(path); });
      if (next == end) return simt::Fault("only part of a warp runs a warp instruction");
      const Path path = *next;
      const uint32_t meeting = next + 1 < end ? next[1].step : UINT32_MAX;
      std::copy(next + 1, end, next);
      --count_;
      Advance(path, meeting);
    }
  }

 private:
  bool CanRun(Path path) const {
    const Flow flow = steps_[path.step].flow;
    return flow == Flow::kWholeWarp ? path.lanes == kAllLanes
                                    : flow != Flow::kBarrier || path.lanes == alive_;
  }

  void Add(Path path) {
    if (path.lanes == 0) return;
    Path* const end = paths_.data() + count_;
    Path* const place = std::ranges::lower_bound(paths_.data(), end, path.step, {}, &Path::step);
    if (place != end && place->step == path.step) {
      place->lanes |= path.lanes;
      return;
    }
    std::copy_backward(place, end, end + 1);
    *place = path;
    ++count_;
  }

  // Runs a path until it jumps, exits, has to wait, or meets another at the step `meeting`.
  void Advance(Path path, uint32_t meeting) {
    warp_.active = path.lanes;
    if (path.lanes == kAllLanes) {
      const Step* step = &steps_[path.step];
      for (; GoesOnToNext(step->flow); ++step) step->run(warp_, *step);
      path.step = step - steps_.data();
    }
    while (GoesOnToNext(steps_[path.step].flow)) {
      RunOnActiveLanes(steps_[path.step++]);
      if (path.step == meeting || !CanRun(path)) return Add(path);
    }
    const Step& step = steps_[path.step];
    if (step.flow == Flow::kExit) {
      alive_ &= ~path.lanes;
      return;
    }
    LaneMask jumping = step.flow == Flow::kJump ? kAllLanes : LanesWhere(warp_.At(step, 0));
    if (step.flow == Flow::kJumpUnless) jumping = ~jumping;
    Add({step.target, path.lanes & jumping});
    Add({path.step + 1, path.lanes & ~jumping});
  }

  void RunOnActiveLanes(const Step& step) {
    std::array<Slot, kMostOutputSlots> old;
    for (int i = 0; i < step.output_count; ++i) old[i] = warp_.At(step, i);
    step.run(warp_, step);
    const LaneMask active = warp_.active;
    for (int i = 0; i < step.output_count; ++i) {
      Slot& output = warp_.At(step, i);
      for (int lane = 0; lane < kLanes; ++lane) {
        const uint32_t keep_new = -(active >> lane & 1);
        output[lane] = (output[lane] & keep_new) | (old[i][lane] & ~keep_new);
      }
    }
  }

  Warp& warp_;
  std::span<const Step> steps_;
  std::array<Path, kLanes> paths_;  // In the order of their steps.
  int count_ = 0;
  LaneMask alive_ = kAllLanes;
};

// In the order of kSpecialRegisters.
void FillSpecialRegisters(Slot* slots) {
  std::iota(slots[0].begin(), slots[0].end(), simt::ThreadIndex().x);
  std::iota(slots[1].begin(), slots[1].end(), 0);
  Slot* slot = slots + 2;
  const dim3 size = simt::BlockSize();
  const uint3 block = simt::BlockIndex();
  const dim3 grid = simt::GridSize();
  for (const uint32_t value :
       {0U, 0U, size.x, size.y, size.z, block.x, block.y, block.z, grid.x, grid.y, grid.z}) {
    (slot++)->fill(value);
  }
}

}  // namespace

RunnableKernel::RunnableKernel(Kernel kernel)
    : KernelEntry{.args_bytes = kernel.args_bytes, .run_warp = RunWarp},
      kernel_(std::move(kernel)),
      readable_name_(boost::core::demangle(kernel_.name.c_str())) {
  name = readable_name_.c_str();
}

void RunnableKernel::RunWarp(const simt::KernelEntry& entry, const void* args) {
  const auto& self = static_cast<const RunnableKernel&>(entry);
  self.has_run_.store(true, std::memory_order_relaxed);
  const Kernel& kernel = self.kernel_;
  if (kernel.most_threads && static_cast<int>(simt::BlockSize().x) > *kernel.most_threads) {
    simt::Fault("a block has more threads than the kernel's launch bounds allow");
  }
  // Before Hopper, a kernel starts only when the one before it has ended.
  if (kernel.generation < 90) {
    simt::AsEachLane(kAllLanes, [](int) { simt::NoteWaitForPriorKernel(); });
  }

  // As on a GPU, a register starts with whatever an earlier warp left in it.
  thread_local std::array<std::vector<Slot>, kMostWarps> register_files;
  std::vector<Slot>& slots = register_files[simt::ThreadIndex().x / kLanes];
  if (slots.size() < kernel.slot_count) slots.resize(kernel.slot_count);
  FillSpecialRegisters(slots.data());
  for (const Constant& constant : kernel.constants) slots[constant.slot].fill(constant.value);

  alignas(16) std::array<std::byte, kLanes * kMostLocalBytes> locals;
  Warp warp{kernel, slots.data(), static_cast<const std::byte*>(args), simt::SharedMemory(),
            locals.data()};
  Paths(warp, kernel.steps).RunToTheEnd();
}

}  // namespace ptx
