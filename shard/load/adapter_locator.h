// Lays out what a server's adapters add to each linear of a shard, as two banks.
//
// A linear may stack parts of several modules, such as Q, K and V. An adapter's member of the first
// bank stacks those modules' A matrices. Its member of the second has each part's rows of B, times
// the scale, in the columns of its own module and zeros elsewhere:
//
//     | Bq  0  |   | Aq |
//     | 0   0  | x | Av |      for an adapter of Q and V.
//     | 0   Bv |
//
// Members of lower rank are padded with zeros. Where shards split a linear's outputs, each has all
// of A and its rows of B. Where they split the inputs, each has its columns of A and all of B, and
// the block's own all-reduce sums the results.

#ifndef NYBBLE_SHARD_LOAD_ADAPTER_LOCATOR_H_
#define NYBBLE_SHARD_LOAD_ADAPTER_LOCATOR_H_

#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "common/model/model_config.h"
#include "shard/load/adapter.h"
#include "shard/load/weight_locator.h"
#include "shard/load/weights.h"

namespace nybble::load {

// Like a WeightLocator, it keeps the first failure. The adapters must outlive the loading.
class AdapterLocator {
 public:
  AdapterLocator(std::span<const Adapter> adapters, const ModelConfig& config,
                 ModelWeights& weights);

  // These return null if no adapter changes the linear.
  const AdapterWeights* Linear(const LinearRequest& request, const VectorWeights& input_divisors);
  const AdapterWeights* Head(const LinearWeights& head);

  // Once the whole model has been located. Also fails if a part of an adapter has found no linear.
  absl::Status Finish() const;

 private:
  std::span<const Adapter> adapters_;
  const ModelConfig& config_;
  ModelWeights& weights_;
  std::set<std::string> located_;  // Bare names of modules.
  absl::Status status_;
};

}  // namespace nybble::load

#endif  // NYBBLE_SHARD_LOAD_ADAPTER_LOCATOR_H_
