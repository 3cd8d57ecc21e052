// The inputs that a token brings to each layer (PerLayerInputsSpec), and the block that takes them
// in.

#ifndef NYBBLE_SHARD_BLOCKS_LAYER_INPUTS_H_
#define NYBBLE_SHARD_BLOCKS_LAYER_INPUTS_H_

#include "common/model/model_config.h"
#include "shard/blocks/block.h"
#include "shard/comm/communicator.h"

namespace nybble::blocks {

// Makes Pass::layer_inputs. The table is large, and is split by token like the embedding. The
// projection is small, so every shard holds all of it.
class LayerInputs {
 public:
  // For the layers of `layers` only.
  LayerInputs(load::Range layers, ShardPlan& plan, load::WeightLocator& locator);

  // The pass's residual stream is that before the first layer.
  Tensor Enqueue(const Pass& pass) const;

 private:
  int size_;  // Of one layer's input.
  const load::LinearWeights* table_ = nullptr;
  const load::NormWeights* norm_ = nullptr;
  Projection projection_;
  Workspace::Buffer inputs_;
};

// Its matrices are a small fraction of a layer's. Every shard holds all of them, which costs less
// than a third all-reduce for each layer would.
class InputGate final : public Block {
 public:
  // `place` counts this layer among those in Pass::layer_inputs.
  InputGate(const InputGateSpec& spec, int place, const BlockSite& site);

  Tensor Enqueue(const Pass& pass, const Tensor& in) const override;
  bool is_split() const override { return false; }

 private:
  Activation activation_;
  int place_;
  Projection gate_;
  Projection out_;
};

}  // namespace nybble::blocks

#endif  // NYBBLE_SHARD_BLOCKS_LAYER_INPUTS_H_
