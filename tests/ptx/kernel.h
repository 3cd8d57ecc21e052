// A translated kernel: a list of steps, each of which runs one instruction on a whole warp.
//
// Steps work on slots. A slot holds 32 bits for each lane: a register of up to 32 bits, half of a
// 64-bit register, or a constant. A predicate is 0 or 1, and the upper half of a 16-bit register is
// undefined.
#ifndef NYBBLE_TESTS_PTX_KERNEL_H_
#define NYBBLE_TESTS_PTX_KERNEL_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tests/simt/grid.h"

namespace ptx {

using simt::kLanes;
using simt::LaneMask;

inline constexpr LaneMask kAllLanes = 0xFFFFFFFF;

struct alignas(64) Slot : std::array<uint32_t, kLanes> {};
using SlotIndex = uint16_t;

// These registers have the first slots, in this order.
inline constexpr std::array<std::string_view, 13> kSpecialRegisters = {
    "%tid.x",   "%laneid",  "%tid.y",   "%tid.z",    "%ntid.x",   "%ntid.y",  "%ntid.z",
    "%ctaid.x", "%ctaid.y", "%ctaid.z", "%nctaid.x", "%nctaid.y", "%nctaid.z"};

// Where each state space begins. None does at 0, so that a null address is out of bounds.
inline constexpr uint32_t kSpaceStart = 1024;
inline constexpr size_t kMostLocalBytes = 512;  // For each thread.

enum class Flow : uint8_t {
  kNext,
  kWholeWarp,  // Waits until all 32 lanes have come, and then goes on to the next step.
  kBarrier,    // The same, but lanes that have exited take no part.
  kJump,
  kJumpIf,  // These two test the predicate in the step's first slot.
  kJumpUnless,
  kExit,
};

constexpr bool GoesOnToNext(Flow flow) { return flow <= Flow::kBarrier; }

struct Warp;

struct Step {
  using Run = void (*)(Warp& warp, const Step& step);

  std::span<SlotIndex> used_slots() { return std::span(slots).first(slot_count); }

  Run run = nullptr;
  Flow flow = Flow::kNext;
  uint8_t slot_count = 0;
  uint8_t output_count = 0;  // The outputs come first.
  std::array<SlotIndex, 14> slots = {};
  uint32_t target = 0;  // The step that a jump goes to.
};

struct Constant {
  SlotIndex slot = 0;
  uint32_t value = 0;
};

struct Kernel {
  std::string name;  // Mangled.
  int generation = 0;
  size_t args_bytes = 0;
  size_t local_bytes = 0;
  std::optional<int> most_threads;
  std::vector<Step> steps;  // The last one exits.
  size_t slot_count = 0;
  std::vector<Constant> constants;
  // The module's variables in global memory, which may only be read. Steps hold their addresses.
  std::shared_ptr<const std::vector<uint8_t>> tables;
};

}  // namespace ptx

#endif  // NYBBLE_TESTS_PTX_KERNEL_H_
