// LFM2's gated convolution. Shards split it by channel.

#ifndef NYBBLE_SHARD_BLOCKS_SHORT_CONVOLUTION_H_
#define NYBBLE_SHARD_BLOCKS_SHORT_CONVOLUTION_H_

#include <cstddef>

#include "common/model/layer_spec.h"
#include "shard/blocks/block.h"
#include "shard/blocks/mixer_output.h"

namespace nybble::blocks {

class ShortConvolution final : public Block {
 public:
  ShortConvolution(const ShortConvolutionSpec& spec, const BlockSite& site);

  // In the layer of LastStateWriter, this returns only the scored rows, which may be none.
  Tensor Enqueue(const Pass& pass, const Tensor& in) const override;

 private:
  int width_;
  Projection in_;
  const load::VectorWeights* weights_ = nullptr;
  const load::VectorWeights* bias_ = nullptr;  // Optional.
  MixerOutput out_;
  Workspace::Buffer convolved_;
  size_t state_ = 0;  // Its place within a sequence's state.
};

}  // namespace nybble::blocks

#endif  // NYBBLE_SHARD_BLOCKS_SHORT_CONVOLUTION_H_
