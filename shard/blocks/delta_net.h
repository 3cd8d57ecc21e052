// The Gated DeltaNet block. Shards split it by whole value heads, as attention by query heads.

#ifndef NYBBLE_SHARD_BLOCKS_DELTA_NET_H_
#define NYBBLE_SHARD_BLOCKS_DELTA_NET_H_

#include <cstddef>

#include "common/model/layer_spec.h"
#include "shard/blocks/block.h"
#include "shard/blocks/mixer_output.h"

namespace nybble::blocks {

class DeltaNet final : public Block {
 public:
  DeltaNet(const DeltaNetSpec& spec, const BlockSite& site);

  // In the layer of LastStateWriter, this returns only the scored rows, which may be none.
  Tensor Enqueue(const Pass& pass, const Tensor& in) const override;

 private:
  DeltaHeads heads_;
  int width_;
  Projection qkvz_;
  Projection gates_;
  const load::VectorWeights* convolution_ = nullptr;
  const load::VectorWeights* decay_logs_ = nullptr;
  const load::VectorWeights* decay_biases_ = nullptr;
  const load::NormWeights* norm_ = nullptr;
  MixerOutput out_;

  Workspace::Buffer convolved_;
  Workspace::Buffer recalled_;
  size_t convolution_state_ = 0;  // These two are places within a sequence's state.
  size_t delta_state_ = 0;
};

}  // namespace nybble::blocks

#endif  // NYBBLE_SHARD_BLOCKS_DELTA_NET_H_
