// Fetches the weights of coming linears into the caches while memory would otherwise be idle.
#ifndef NYBBLE_KERNELS_CPU_READ_AHEAD_H_
#define NYBBLE_KERNELS_CPU_READ_AHEAD_H_

#include <atomic>
#include <cstddef>
#include <span>
#include <unordered_map>
#include <vector>

namespace nybble::cpu {

// Decoding is limited by memory, yet a thread reads nothing while it waits for the others. Linears
// run in the same order in every step, so the weights that followed a matrix last time are those to
// fetch. It only ever prefetches, so a wrong guess or a freed matrix does no harm.
class ReadAhead {
 public:
  explicit ReadAhead(int thread_count) : cursors_(thread_count) {}

  // Says that a linear begins to read `weights`, which in decoding is an equal share for each
  // thread. An empty span, at an address of the linear's own, stands for weights that cannot be
  // foreseen, and fetching stops there. One caller at a time.
  void Begin(std::span<const std::byte> weights);

  // Fetches a little more of what `thread` will read after that linear. Returns false once it
  // is as far ahead as the caches allow.
  bool Fetch(int thread);

 private:
  struct Weights {
    std::span<const std::byte> bytes;
    std::atomic<const Weights*> next = nullptr;
  };

  struct alignas(64) Cursor {
    const Weights* origin = nullptr;  // The linear that it is ahead of.
    const Weights* weights = nullptr;
    std::span<const std::byte> rest;  // Of the thread's share of `weights`.
    size_t fetched = 0;
  };

  std::unordered_map<const std::byte*, Weights> known_;  // Entries stay in place for the cursors.
  std::atomic<Weights*> running_ = nullptr;
  std::vector<Cursor> cursors_;
};

}  // namespace nybble::cpu

#endif  // NYBBLE_KERNELS_CPU_READ_AHEAD_H_
