#include "tests/simt/grid.h"

#include <algorithm>
#include <array>
#include <boost/context/detail/fcontext.hpp>
#include <cstring>
#include <memory>
#include <numeric>
#include <random>
#include <span>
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
  int group;
};

struct Thread {
  enum class State { kReady, kInWarp, kAtBarrier, kExited };

  // For a new block. `copies` keeps its capacity.
  void Reset() {
    state = State::kExited;
    committed_groups = 0;
    copies.clear();
    last_stored = nullptr;
  }

  context::fcontext_t context = nullptr;
  State state = State::kExited;
  int committed_groups = 0;
  std::vector<Copy> copies;
  std::byte* last_stored = nullptr;  // The final byte of its last store to global memory.
};

struct Warp {
  WarpInstruction instruction = nullptr;
  void* operands[kLanes] = {};
  int arrived = 0;
  LaneMask waited_for_prior_kernel = 0;
};

// The state of a host thread that runs kernels.
struct Runner {
  Thread& thread() { return threads[current]; }
  Warp& warp() { return warps[current / kLanes]; }
  LaneMask lane_bit() const { return 1U << current % kLanes; }
  int ThreadsPerFiber() const { return launch.kernel->run_warp != nullptr ? kLanes : 1; }

  void Suspend(Thread::State state) {
    thread().state = state;
    scheduler = context::jump_fcontext(scheduler, nullptr).fctx;
  }

  std::vector<int> Order(int count);
  void RunWarp(int warp);
  void RunBlock();
  Allocation* FindGlobal(const void* address, size_t bytes);
  void CheckAccess(const void* address, size_t bytes, Access access);
  void CheckShared(const void* address, size_t bytes, Access access);
  void CheckGlobal(const void* address, size_t bytes, Access access);
  bool PassTogether(LaneMask lanes, const LaneAddresses& addresses, size_t bytes, Access access);
  void StartCopy(void* to, const void* from);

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
  std::vector<Allocation*> known_allocations;  // The one that was found last comes first.
};

// Set while a kernel's own code runs.
constinit thread_local Runner* running = nullptr;

void ThreadMain(context::transfer_t from) {
  Runner& runner = *running;
  runner.scheduler = from.fctx;
  const KernelEntry& kernel = *runner.launch.kernel;
  if (kernel.run_warp != nullptr) {
    kernel.run_warp(kernel, runner.launch.args);
  } else {
    kernel.run(runner.launch.args);
  }
  for (const Thread& thread : std::span(&runner.thread(), runner.ThreadsPerFiber())) {
    if (!thread.copies.empty()) Fault("a thread exits with copies in flight");
  }
  const LaneMask lanes = kernel.run_warp != nullptr ? ~LaneMask{0} : runner.lane_bit();
  if ((lanes & ~runner.warp().waited_for_prior_kernel) != 0) {
    Fault("a thread never waits for the prior kernel");
  }
  runner.Suspend(Thread::State::kExited);
}

bool IsAligned(const void* address, size_t power_of_two) {
  return (reinterpret_cast<uintptr_t>(address) & (power_of_two - 1)) == 0;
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
  std::fill_n(warps.begin(), launch.threads / kLanes, Warp());
  const std::span<Thread> ours = std::span(threads).first(launch.threads);
  for (Thread& thread : ours) thread.Reset();
  std::byte* top = stacks.get() + kStackBytes;
  for (int index = 0; index < launch.threads; index += ThreadsPerFiber()) {
    top += kStackBytes;
    threads[index].context = context::make_fcontext(top, kStackBytes, ThreadMain);
    threads[index].state = Thread::State::kReady;
  }
  for (bool waiting = true; waiting && fault.empty();) {
    votes = 0;
    for (const int warp : Order(launch.threads / kLanes)) RunWarp(warp);
    counted_votes = votes;
    shared.PassBarrier();
    waiting = false;
    for (int index = 0; index < launch.threads; index += ThreadsPerFiber()) {
      if (threads[index].state != Thread::State::kAtBarrier) continue;
      threads[index].state = Thread::State::kReady;
      waiting = true;
    }
  }
  for (const Thread& thread : ours) {
    if (launch.miscomputes && thread.last_stored != nullptr) *thread.last_stored ^= std::byte{1};
  }
}

inline Allocation* Runner::FindGlobal(const void* address, size_t bytes) {
  for (Allocation*& known : known_allocations) {
    if (!known->Holds(address, bytes)) continue;
    std::swap(known, known_allocations.front());
    return known_allocations.front();
  }
  Allocation* found = Find(address, bytes, launch.gpu);
  if (found != nullptr) known_allocations.push_back(found);
  return found;
}

inline void Runner::CheckAccess(const void* address, size_t bytes, Access access) {
  const auto at = reinterpret_cast<uintptr_t>(address);
  if (at - reinterpret_cast<uintptr_t>(stacks.get()) < (kMostThreads + 1) * kStackBytes) return;
  if (shared.IsNear(address)) return CheckShared(address, bytes, access);
  const bool in_program = at >= reinterpret_cast<uintptr_t>(__executable_start) &&
                          at < reinterpret_cast<uintptr_t>(edata);
  if (access != Access::kRead || !in_program) CheckGlobal(address, bytes, access);
}

inline void Runner::CheckShared(const void* address, size_t bytes, Access access) {
  if (const char* wrong = shared.Check(address, bytes, access, current)) Fault(wrong);
}

inline void Runner::CheckGlobal(const void* address, size_t bytes, Access access) {
  Allocation* allocation = FindGlobal(address, bytes);
  if (allocation == nullptr) return Fault("global memory is accessed out of bounds");
  if (access != Access::kRead) allocation->written_by_kernel.store(true, std::memory_order_relaxed);
  if (access == Access::kWrite) {
    thread().last_stored = static_cast<std::byte*>(const_cast<void*>(address)) + bytes - 1;
  }
  if ((warp().waited_for_prior_kernel & lane_bit()) == 0 && allocation->written_by_kernel) {
    Fault("memory that kernels write is accessed before the wait for the prior kernel");
  }
}

// A short cut for the usual case, in which all lanes rightly access one allocation. If it returns
// false, each lane needs its own check.
bool Runner::PassTogether(LaneMask lanes, const LaneAddresses& addresses, size_t bytes,
                          Access access) {
  const std::byte* const sample = addresses[std::countr_zero(lanes)];
  if (launch.miscomputes || shared.IsNear(sample)) return false;
  Allocation* allocation = FindGlobal(sample, bytes);
  if (allocation == nullptr) return false;
  // Allocations are aligned. Bit 63 marks an offset below 0 or above the last.
  const uint64_t last = allocation->bytes - bytes;
  const auto start = reinterpret_cast<uint64_t>(allocation->data);
  uint64_t wrong_bits = 0;
  const auto add = [&](int lane) {
    const uint64_t offset = reinterpret_cast<uint64_t>(addresses[lane]) - start;
    wrong_bits |= (offset & (bytes - 1)) | (offset | (last - offset)) >> 63;
  };
  if (lanes == ~LaneMask{0}) {
    for (int lane = 0; lane < kLanes; ++lane) add(lane);
  } else {
    for (LaneMask rest = lanes; rest != 0; rest &= rest - 1) add(std::countr_zero(rest));
  }
  if (wrong_bits != 0) return false;
  if (access != Access::kRead) allocation->written_by_kernel.store(true, std::memory_order_relaxed);
  return (lanes & ~warp().waited_for_prior_kernel) == 0 || !allocation->written_by_kernel;
}

inline void Runner::StartCopy(void* to, const void* from) {
  if (!shared.IsNear(to)) Fault("an asynchronous copy is out of bounds");
  if (!IsAligned(to, kCopyBytes)) Fault("an asynchronous copy is misaligned");
  CheckShared(to, kCopyBytes, Access::kWrite);
  shared.StartCopy(to, kCopyBytes);
  __builtin_prefetch(from);
  thread().copies.push_back({to, from, thread().committed_groups});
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
  runner->lane_order = runner->Order(runner->ThreadsPerFiber() == 1 ? kLanes : 1);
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

int Barrier(int votes) {
  Runner& runner = *running;
  runner.votes += votes;
  runner.Suspend(Thread::State::kAtBarrier);
  return runner.counted_votes;
}

void RunInWarp(WarpInstruction instruction, void* operands) {
  Runner& runner = *running;
  Warp& warp = runner.warp();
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

void NoteWaitForPriorKernel() { running->warp().waited_for_prior_kernel |= running->lane_bit(); }

void CopyAsync(void* shared, const void* global) {
  Runner& runner = *running;
  if (!IsAligned(global, kCopyBytes)) Fault("an asynchronous copy is misaligned");
  runner.CheckGlobal(global, kCopyBytes, Access::kRead);
  runner.StartCopy(shared, global);
}

void CommitCopies() { ++running->thread().committed_groups; }

// A copy lands as late as it may.
void WaitForCopies(int pending_groups) {
  Runner& runner = *running;
  std::vector<Copy>& copies = runner.thread().copies;
  const int first_pending = runner.thread().committed_groups - pending_groups;
  auto copy = copies.begin();
  for (; copy != copies.end() && copy->group < first_pending; ++copy) {
    runner.shared.FinishCopy(copy->shared, kCopyBytes, runner.current);
    std::memcpy(copy->shared, copy->global, kCopyBytes);
  }
  copies.erase(copies.begin(), copy);
}

void CheckAccess(const void* address, size_t bytes, Access access) {
  if (running != nullptr) running->CheckAccess(address, bytes, access);
}

void Fault(const char* description) {
  Runner* runner = running;
  if (runner == nullptr) return;
  runner->fault = absl::StrFormat("%s by thread %d", description, runner->current);
  runner->Suspend(Thread::State::kExited);
}

void ActAsLane(int lane) { running->current = (running->current & -kLanes) + lane; }

void CheckAccesses(LaneMask lanes, const LaneAddresses& addresses, size_t bytes, Access access) {
  Runner& runner = *running;
  if (lanes == 0 || runner.PassTogether(lanes, addresses, bytes, access)) return;
  AsEachLane(lanes, [&](int lane) {
    const std::byte* address = addresses[lane];
    if (!IsAligned(address, bytes)) Fault("an access is misaligned");
    if (runner.shared.IsNear(address)) return runner.CheckShared(address, bytes, access);
    runner.CheckAccess(address, bytes, access);
  });
}

void CopyAsync(LaneMask lanes, const LaneAddresses& shared, const LaneAddresses& global) {
  Runner& runner = *running;
  const bool passed = runner.PassTogether(lanes, global, kCopyBytes, Access::kRead);
  AsEachLane(lanes, [&](int lane) {
    passed ? runner.StartCopy(shared[lane], global[lane]) : CopyAsync(shared[lane], global[lane]);
  });
}

}  // namespace simt
