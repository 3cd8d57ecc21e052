// Adds to the outputs of a linear what the LoRA adapter of each row contributes.

#ifndef NYBBLE_SHARD_BLOCKS_ADAPTER_RUNNER_H_
#define NYBBLE_SHARD_BLOCKS_ADAPTER_RUNNER_H_

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "kernels/backend/allocations.h"
#include "kernels/backend/backend.h"
#include "shard/load/weights.h"

namespace nybble::blocks {

// Each row chooses its adapter's member of a linear's two banks. The choices are uploaded before a
// step, so one recorded step serves any mix of adapters. A row without one is not touched.
class AdapterRunner {
 public:
  void Allocate(const load::ModelWeights& weights, int max_rows, Allocations& memory);

  int count() const { return count_; }  // Of the server's adapters.

  // `adapter` is below count(), or kNoAdapter.
  void Admit(int slot, int32_t adapter);
  bool AnyRowHasOne(std::span<const TokenRef> rows) const;

  // Precedes each step, with its rows in host memory. Unless `is_on`, the step does no work for
  // adapters.
  void Plan(std::span<const TokenRef> rows, std::span<const ScoredRow> scored, bool is_on,
            Backend& backend);

  // These enqueue work. Group comes first in a step.
  void Group(Backend& backend) const;
  // `in` and `out` are those of a linear, for all of the step's rows or for all of its scored ones.
  // `weights` may be null.
  void Add(const load::AdapterWeights* weights, const Tensor& in, const Tensor& out,
           Backend& backend) const;
  // The same for some of the scored rows, from `first` on.
  void AddFrom(int first, const load::AdapterWeights* weights, const Tensor& in, const Tensor& out,
               Backend& backend) const;

 private:
  int32_t MemberOf(int slot) const;
  void Multiply(const load::AdapterWeights& weights, const Choices& choices, const Tensor& in,
                const Tensor& out, Backend& backend) const;

  int count_ = 0;
  std::vector<int32_t> members_;  // By slot. Those beyond its end have no adapter.

  Tensor reduced_;                         // A times the input: fp32 [rows][the largest rank].
  std::map<int, Tensor> reduced_by_rank_;  // The same as a linear's input, with zeros as padding.
  DeviceSpan<int32_t> groups_of_some_;     // For AddFrom.

  // These describe the step that was planned last.
  bool is_on_ = false;
  Choices of_rows_;
  Choices of_scored_;  // Used only if some rows are not scored.
  std::vector<int32_t> planned_;
};

}  // namespace nybble::blocks

#endif  // NYBBLE_SHARD_BLOCKS_ADAPTER_RUNNER_H_
