// Runs a kernel on the calling thread: one block at a time, each of its threads a fiber.
//
// A warp runs as far as it can before the next starts, and the order of blocks, warps and lanes
// changes from launch to launch. So code that relies on any of them goes wrong.
#ifndef NYBBLE_TESTS_SIMT_GRID_H_
#define NYBBLE_TESTS_SIMT_GRID_H_

#include <vector_types.h>

#include <cstddef>
#include <cstdint>
#include <string>

namespace simt {

inline constexpr int kLanes = 32;

struct KernelEntry {
  void (*run)(const void* args);
  size_t args_bytes;
};

struct Launch {
  const KernelEntry* kernel = nullptr;
  const void* args = nullptr;
  dim3 grid;
  int threads = 0;
  size_t shared_bytes = 0;
  int gpu = 0;
  uint32_t seed = 0;
};

// Returns a description of the first fault, or nothing.
std::string RunGrid(const Launch& launch);

// ---- For code inside a kernel.

uint3 ThreadIndex();
uint3 BlockIndex();
dim3 BlockSize();
dim3 GridSize();
std::byte* SharedMemory();

// Returns how many threads passed true. Threads that have exited take no part.
int Barrier(bool vote);

// When all 32 lanes have come with the same `instruction`, it is run once on all their operands.
using WarpInstruction = void (*)(void* const (&operands)[kLanes]);
void RunInWarp(WarpInstruction instruction, void* operands);

void NoteWaitForPriorKernel();
void CopyAsync(void* shared, const void* global, size_t bytes);
void CommitCopies();
void WaitForCopies(int pending_groups);

enum class Access { kRead, kWrite, kAtomic };

// Outside a kernel, these two do nothing.
void CheckAccess(const void* address, size_t bytes, Access access);
void Fault(const char* description);

}  // namespace simt

#endif  // NYBBLE_TESTS_SIMT_GRID_H_
