// The attention block. Shards split it by whole heads.

#ifndef NYBBLE_SHARD_BLOCKS_ATTENTION_H_
#define NYBBLE_SHARD_BLOCKS_ATTENTION_H_

#include "common/model/layer_spec.h"
#include "shard/blocks/block.h"
#include "shard/blocks/mixer_output.h"

namespace nybble::blocks {

class Attention final : public Block {
 public:
  Attention(const AttentionSpec& spec, const BlockSite& site);

  // In the layer of LastStateWriter, this returns only the scored rows, which may be none.
  Tensor Enqueue(const Pass& pass, const Tensor& in) const override;

 private:
  AttentionSpec spec_;
  int kind_ = 0;
  int kv_index_ = 0;
  Projection qkv_;
  MixerOutput out_;
  const load::NormWeights* query_norm_ = nullptr;
  const load::NormWeights* key_norm_ = nullptr;
  const load::VectorWeights* sinks_ = nullptr;  // Optional.
};

}  // namespace nybble::blocks

#endif  // NYBBLE_SHARD_BLOCKS_ATTENTION_H_
