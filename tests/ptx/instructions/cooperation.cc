// Control flow, and the instructions by which threads work together.
#include <algorithm>
#include <bit>

#include "tests/ptx/instructions/instruction_set.h"
#include "tests/ptx/warp.h"

namespace ptx {
namespace {

void RequireAllLanes(const Slot& members) {
  LaneMask common = kAllLanes;
  for (const LaneMask mask : members) common &= mask;
  if (common != kAllLanes) simt::Fault("a warp instruction names only part of its warp");
}

enum class ShuffleMode { kIndex, kButterfly, kDown };

// shfl.sync result|in_range, value, lane or distance, limits, members
template <ShuffleMode kMode>
void Shuffle(Warp& warp, const Step& step) {
  RequireAllLanes(warp.At(step, 5));
  const Slot& values = warp.At(step, 2);
  Slot results;
  Slot in_range;
  for (uint32_t lane = 0; lane < kLanes; ++lane) {
    const uint32_t operand = warp.At(step, 3)[lane] % kLanes;
    const uint32_t limits = warp.At(step, 4)[lane];
    const uint32_t segment_bits = (limits >> 8) % kLanes;
    const uint32_t first = lane & segment_bits;
    const uint32_t last = first | (limits % kLanes & ~segment_bits);
    uint32_t source = first | (operand & ~segment_bits);
    if (kMode == ShuffleMode::kButterfly) source = lane ^ operand;
    if (kMode == ShuffleMode::kDown) source = lane + operand;
    in_range[lane] = source <= last ? 1 : 0;
    results[lane] = values[source <= last ? source : lane];
  }
  warp.At(step, 0) = results;
  warp.At(step, 1) = in_range;
}

void VoteAny(Warp& warp, const Step& step) {
  RequireAllLanes(warp.At(step, 2));
  warp.At(step, 0).fill(LanesWhere(warp.At(step, 1)) != 0 ? 1 : 0);
}

void CountAtBarrier(Warp& warp, const Step& step) {
  const int count = simt::Barrier(std::popcount(LanesWhere(warp.At(step, 2)) & warp.active));
  warp.At(step, 0).fill(count);
}

void WaitForPriorKernel(Warp& warp, const Step& /*step*/) {
  simt::AsEachLane(warp.active, [](int) { simt::NoteWaitForPriorKernel(); });
}

}  // namespace

void DefineCooperationInstructions(InstructionSet& set) {
  set.Define("bra{,.uni}", {nullptr, {{.role = Parameter::Role::kLabel}}, Flow::kJump});
  set.Define("{ret,exit}", {nullptr, {}, Flow::kExit});

  const std::vector<Parameter> shuffle = {
      {.role = Parameter::Role::kOutput, .with_predicate = true},
      Input(32),
      Input(32),
      Input(32),
      Input(32)};
  set.Define("shfl.sync.idx.b32", {Shuffle<ShuffleMode::kIndex>, shuffle, Flow::kWholeWarp});
  set.Define("shfl.sync.bfly.b32", {Shuffle<ShuffleMode::kButterfly>, shuffle, Flow::kWholeWarp});
  set.Define("shfl.sync.down.b32", {Shuffle<ShuffleMode::kDown>, shuffle, Flow::kWholeWarp});
  set.Define("vote.sync.any.pred", {VoteAny, {Output(1), Input(1), Input(32)}, Flow::kWholeWarp});

  // The emulator has one barrier, number 0, for the whole block.
  set.Define("bar.sync",
             {[](Warp&, const Step&) { simt::Barrier(0); }, {Literal(0, 0)}, Flow::kBarrier});
  set.Define("bar.red.popc.u32",
             {CountAtBarrier, {Output(32), Literal(0, 0), Input(1)}, Flow::kBarrier});

  // Kernels never overlap here. Instead, the emulator checks what they touch before their wait.
  set.Define("griddepcontrol.wait", {WaitForPriorKernel, {}});
  set.Define("griddepcontrol.launch_dependents", {[](Warp&, const Step&) {}, {}});
}

}  // namespace ptx
