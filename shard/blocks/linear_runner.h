// Multiplies activations by the weights of a linear, however those are laid out.

#ifndef NYBBLE_SHARD_BLOCKS_LINEAR_RUNNER_H_
#define NYBBLE_SHARD_BLOCKS_LINEAR_RUNNER_H_

#include <functional>
#include <utility>

#include "kernels/backend/allocations.h"
#include "kernels/backend/backend.h"
#include "shard/load/weights.h"

namespace nybble::blocks {

// A linear is several matrices if its parts differ in format, and a matrix may need its inputs in
// an order of its own. This class hides both from the blocks.
class LinearRunner {
 public:
  // Is shown each linear's input, when the linear is enqueued.
  using Observer = std::function<void(const load::LinearWeights& linear, const Tensor& in)>;
  using BankObserver = std::function<void(const load::LinearWeights& bank, const Tensor& in,
                                          const Choices& choices)>;

  void Allocate(const load::ModelWeights& weights, const WorkLimits& limits, Allocations& memory);
  void Observe(Observer observer) { observer_ = std::move(observer); }
  void ObserveBanks(BankObserver observer) { bank_observer_ = std::move(observer); }

  // Returns `out`, which has as many rows as `in`.
  Tensor Run(const load::LinearWeights& linear, const Tensor& in, const Tensor& out,
             Backend& backend) const;

  // Returns `out`, which has a row for each choice. `in` is as in a BankLinearOp.
  Tensor RunBank(const load::LinearWeights& bank, const Tensor& in, const Choices& choices,
                 const Tensor& out, Backend& backend) const;

  // Lets the back end time the ways to run this linear, on whatever the tensors hold.
  void Calibrate(const load::LinearWeights& linear, const Tensor& in, const Tensor& out,
                 Backend& backend) const;

 private:
  template <typename Visit>
  void ForEachProduct(const load::LinearWeights& linear, const Tensor& in, const Tensor& out,
                      Visit visit) const;

  Observer observer_;
  BankObserver bank_observer_;
  Tensor gathered_;          // Inputs in a matrix's own order.
  Tensor gathered_choices_;  // The same for banks, with a row for each choice.
};

}  // namespace nybble::blocks

#endif  // NYBBLE_SHARD_BLOCKS_LINEAR_RUNNER_H_
