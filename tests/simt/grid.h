// Runs a kernel on the calling thread: one block at a time, each of its threads a fiber.
//
// A warp runs as far as it can before the next starts, and the order of blocks, warps and lanes
// changes from launch to launch. So code that relies on any of them goes wrong.
//
// A kernel may instead give each warp one fiber, which then acts for all 32 lanes.
#ifndef NYBBLE_TESTS_SIMT_GRID_H_
#define NYBBLE_TESTS_SIMT_GRID_H_

#include <vector_types.h>

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>

namespace simt {

inline constexpr int kLanes = 32;

struct KernelEntry {
  void (*run)(const void* args);
  size_t args_bytes;
  const char* name = "";  // Any text that holds the kernel's name, for planting faults.
  // Takes the place of `run` in a kernel that has a fiber for each warp.
  void (*run_warp)(const KernelEntry& kernel, const void* args) = nullptr;
};

struct Launch {
  const KernelEntry* kernel = nullptr;
  const void* args = nullptr;
  dim3 grid;
  int threads = 0;
  size_t shared_bytes = 0;
  int gpu = 0;
  uint32_t seed = 0;
  bool miscomputes = false;  // A planted fault: a bit flips in what each thread stored last.
};

// Returns a description of the first fault, or nothing.
std::string RunGrid(const Launch& launch);

// ---- For code inside a kernel.

uint3 ThreadIndex();
uint3 BlockIndex();
dim3 BlockSize();
dim3 GridSize();
std::byte* SharedMemory();

// Returns the sum of the block's votes. Threads that have exited take no part.
int Barrier(int votes);

// When all 32 lanes have come with the same `instruction`, it is run once on all their operands.
using WarpInstruction = void (*)(void* const (&operands)[kLanes]);
void RunInWarp(WarpInstruction instruction, void* operands);

void NoteWaitForPriorKernel();
inline constexpr size_t kCopyBytes = 16;
void CopyAsync(void* shared, const void* global);
void CommitCopies();
void WaitForCopies(int pending_groups);

enum class Access { kRead, kWrite, kAtomic };

// Outside a kernel, these two do nothing.
void CheckAccess(const void* address, size_t bytes, Access access);
void Fault(const char* description);

// ---- For a fiber that runs a whole warp. Outside AsEachLane, it counts as the warp's first lane.

using LaneMask = uint32_t;
using LaneAddresses = std::array<std::byte*, kLanes>;

void ActAsLane(int lane);

// Calls action(lane), in which the functions above act for that lane.
template <typename Action>
void AsEachLane(LaneMask lanes, Action action) {
  for (; lanes != 0; lanes &= lanes - 1) {
    const int lane = std::countr_zero(lanes);
    ActAsLane(lane);
    action(lane);
  }
  ActAsLane(0);
}

// CheckAccess for each of `lanes`, with a check of alignment. `bytes` is a power of two.
void CheckAccesses(LaneMask lanes, const LaneAddresses& addresses, size_t bytes, Access access);
void CopyAsync(LaneMask lanes, const LaneAddresses& shared, const LaneAddresses& global);

}  // namespace simt

#endif  // NYBBLE_TESTS_SIMT_GRID_H_
