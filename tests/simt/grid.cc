#include "tests/simt/grid.h"

#include <algorithm>
#include <array>
#include <boost/context/detail/fcontext.hpp>
#include <cstring>
#include <memory>
#include <numeric>
#include <random>
#include <vector>

#include "absl/strings/str_format.h"
#include "tests/simt/allocations.h"
#include "tests/simt/shared_memory.h"

// The linker marks the program's own image, which holds the kernels' constants.
extern "C" const char __executable_start[], edata[];  // NOLINT(readability-identifier-naming)

namespace simt {
namespace {

// Unlike Boost's fibers, bare contexts can be abandoned at a fault without unwinding them.
namespace context = boost::context::detail;

constexpr int kMostThreads = 1024;
constexpr size_t kStackBytes = (64 << 10) + 320;  // Staggered, so that stacks share no cache set.

struct Copy {
  void* shared;
  const void* global;
  size_t bytes;
  int group;
};

struct Thread {
  enum class State { kReady, kInWarp, kAtBarrier, kExited };

  context::fcontext_t context = nullptr;
  State state = State::kExited;
  bool waited_for_prior_kernel = false;
  int committed_groups = 0;
  std::vector<Copy> copies;
};

struct Warp {
  WarpInstruction instruction = nullptr;
  void* operands[kLanes] = {};
  int arrived = 0;
};

// The state of a host thread that runs kernels.
struct Runner {
  Thread& thread() { return threads[current]; }

  void Suspend(Thread::State state) {
    thread().state = state;
    scheduler = context::jump_fcontext(scheduler, nullptr).fctx;
  }

  std::vector<int> Order(int count);
  void RunWarp(int warp);
  void RunBlock();
  Allocation* FindGlobal(const void* address, size_t bytes);

  Launch launch;
  uint3 block = {};
  std::mt19937 random;
  std::string fault;

  std::unique_ptr<std::byte[]> stacks =
      std::make_unique_for_overwrite<std::byte[]>((kMostThreads + 1) * kStackBytes);
  std::array<Thread, kMostThreads> threads;
  std::array<Warp, kMostThreads / kLanes> warps;
  std::vector<int> lane_order;
  context::fcontext_t scheduler = nullptr;
  int current = 0;
  int votes = 0;
  int counted_votes = 0;

  WatchedMemory shared;
  std::vector<Allocation*> known_allocations;
};

// Set while a kernel's own code runs.
constinit thread_local Runner* running = nullptr;

void ThreadMain(context::transfer_t from) {
  Runner& runner = *running;
  runner.scheduler = from.fctx;
  runner.launch.kernel->run(runner.launch.args);
  if (!runner.thread().copies.empty()) Fault("a thread exits with copies in flight");
  if (!runner.thread().waited_for_prior_kernel) Fault("a thread never waits for the prior kernel");
  runner.Suspend(Thread::State::kExited);
}

// Ascending, descending or shuffled, in turn.
std::vector<int> Runner::Order(int count) {
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  if (launch.seed % 3 == 1) std::ranges::reverse(order);
  if (launch.seed % 3 == 2) std::ranges::shuffle(order, random);
  return order;
}

void Runner::RunWarp(int warp) {
  for (bool progress = true; progress;) {
    progress = false;
    for (const int lane : lane_order) {
      current = warp * kLanes + lane;
      if (thread().state != Thread::State::kReady || !fault.empty()) continue;
      running = this;
      const context::fcontext_t suspended = context::jump_fcontext(thread().context, nullptr).fctx;
      running = nullptr;
      thread().context = suspended;
      progress = true;
    }
  }
  if (warps[warp].arrived > 0 && fault.empty())
    fault = "only part of a warp runs a warp instruction";
}

void Runner::RunBlock() {
  shared.Reset(launch.shared_bytes);
  warps = {};
  const std::span<Thread> ours = std::span(threads).first(launch.threads);
  for (std::byte* top = stacks.get() + kStackBytes; Thread& thread : ours) {
    top += kStackBytes;
    thread = {context::make_fcontext(top, kStackBytes, ThreadMain), Thread::State::kReady};
  }
  for (bool waiting = true; waiting && fault.empty();) {
    votes = 0;
    for (const int warp : Order(launch.threads / kLanes)) RunWarp(warp);
    counted_votes = votes;
    shared.PassBarrier();
    waiting = false;
    for (Thread& thread : ours) {
      if (thread.state != Thread::State::kAtBarrier) continue;
      thread.state = Thread::State::kReady;
      waiting = true;
    }
  }
}

Allocation* Runner::FindGlobal(const void* address, size_t bytes) {
  for (Allocation* known : known_allocations) {
    if (known->Holds(address, bytes)) return known;
  }
  Allocation* found = Find(address, bytes, launch.gpu);
  if (found != nullptr) known_allocations.push_back(found);
  return found;
}

}  // namespace

std::string RunGrid(const Launch& launch) {
  thread_local const auto runner = std::make_unique<Runner>();
  runner->launch = launch;
  // The first stack belongs to no thread.
  runner->launch.args = std::memcpy(runner->stacks.get(), launch.args, launch.kernel->args_bytes);
  runner->random.seed(launch.seed);
  runner->fault.clear();
  runner->known_allocations.clear();
  runner->lane_order = runner->Order(kLanes);
  const dim3 grid = launch.grid;
  for (const unsigned index : runner->Order(static_cast<int>(grid.x * grid.y * grid.z))) {
    runner->block = {index % grid.x, index / grid.x % grid.y, index / grid.x / grid.y};
    runner->RunBlock();
    if (runner->fault.empty()) continue;
    runner->shared = {};
    return absl::StrFormat("%s, in block %d of %dx%dx%d with %d threads", runner->fault, index,
                           grid.x, grid.y, grid.z, launch.threads);
  }
  return "";
}

uint3 ThreadIndex() { return {static_cast<unsigned>(running->current), 0, 0}; }
uint3 BlockIndex() { return running->block; }
dim3 BlockSize() { return {static_cast<unsigned>(running->launch.threads)}; }
dim3 GridSize() { return running->launch.grid; }
std::byte* SharedMemory() { return running->shared.data(); }

int Barrier(bool vote) {
  Runner& runner = *running;
  runner.votes += vote ? 1 : 0;
  runner.Suspend(Thread::State::kAtBarrier);
  return runner.counted_votes;
}

void RunInWarp(WarpInstruction instruction, void* operands) {
  Runner& runner = *running;
  Warp& warp = runner.warps[runner.current / kLanes];
  if (warp.arrived > 0 && warp.instruction != instruction) {
    Fault("the lanes of a warp run different warp instructions");
  }
  warp.instruction = instruction;
  warp.operands[runner.current % kLanes] = operands;
  if (++warp.arrived < kLanes) return runner.Suspend(Thread::State::kInWarp);
  instruction(warp.operands);
  warp.arrived = 0;
  for (int lane = 0; lane < kLanes; ++lane) {
    runner.threads[runner.current / kLanes * kLanes + lane].state = Thread::State::kReady;
  }
}

void NoteWaitForPriorKernel() { running->thread().waited_for_prior_kernel = true; }

void CopyAsync(void* shared, const void* global, size_t bytes) {
  Runner& runner = *running;
  if (!runner.shared.IsNear(shared) || runner.FindGlobal(global, bytes) == nullptr) {
    Fault("an asynchronous copy is out of bounds");
  }
  if ((reinterpret_cast<uintptr_t>(shared) | reinterpret_cast<uintptr_t>(global)) % bytes != 0) {
    Fault("an asynchronous copy is misaligned");
  }
  CheckAccess(global, bytes, Access::kRead);
  CheckAccess(shared, bytes, Access::kWrite);
  runner.shared.SetInFlight(shared, bytes, true);
  runner.thread().copies.push_back({shared, global, bytes, runner.thread().committed_groups});
}

void CommitCopies() { ++running->thread().committed_groups; }

// A copy lands as late as it may.
void WaitForCopies(int pending_groups) {
  Thread& thread = running->thread();
  std::erase_if(thread.copies, [&](const Copy& copy) {
    if (copy.group >= thread.committed_groups - pending_groups) return false;
    running->shared.SetInFlight(copy.shared, copy.bytes, false);
    CheckAccess(copy.shared, copy.bytes, Access::kWrite);
    std::memcpy(copy.shared, copy.global, copy.bytes);
    return true;
  });
}

void CheckAccess(const void* address, size_t bytes, Access access) {
  Runner* runner = running;
  if (runner == nullptr) return;
  const auto at = reinterpret_cast<uintptr_t>(address);
  if (at - reinterpret_cast<uintptr_t>(runner->stacks.get()) < (kMostThreads + 1) * kStackBytes)
    return;
  if (runner->shared.IsNear(address)) {
    if (const char* wrong = runner->shared.Check(address, bytes, access, runner->current))
      Fault(wrong);
    return;
  }
  if (access == Access::kRead && at >= reinterpret_cast<uintptr_t>(__executable_start) &&
      at < reinterpret_cast<uintptr_t>(edata)) {
    return;
  }
  Allocation* allocation = runner->FindGlobal(address, bytes);
  if (allocation == nullptr) return Fault("global memory is accessed out of bounds");
  if (access != Access::kRead) allocation->written_by_kernel.store(true, std::memory_order_relaxed);
  if (!runner->thread().waited_for_prior_kernel && allocation->written_by_kernel) {
    Fault("memory that kernels write is accessed before the wait for the prior kernel");
  }
}

void Fault(const char* description) {
  Runner* runner = running;
  if (runner == nullptr) return;
  runner->fault = absl::StrFormat("%s by thread %d", description, runner->current);
  runner->Suspend(Thread::State::kExited);
}

}  // namespace simt
