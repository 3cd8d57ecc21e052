// The forward pass of every architecture, as a sequence of back-end operations.
#ifndef NYBBLE_SHARD_MODEL_DECODER_H_
#define NYBBLE_SHARD_MODEL_DECODER_H_

#include <functional>
#include <utility>

#include "common/model_config.h"
#include "kernels/allocations.h"
#include "kernels/backend.h"
#include "shard/cache/kv_cache.h"
#include "shard/comm/communicator.h"
#include "shard/model/partition.h"
#include "shard/model/rotations.h"
#include "shard/model/weights.h"

namespace nybble {

struct Batch {
  DeviceSpan<const TokenRef> rows;
  DeviceSpan<const ScoredRow> scored;
  DeviceTable<const TokenId> history;
  bool reads_host_pages = false;
};

class Decoder {
 public:
  struct Model {
    const ModelConfig& config;
    const ShardSlice& slice;
    const ModelWeights& weights;
  };

  // Takes the activations for `max_rows` from `memory`. The weights need not be loaded yet.
  Decoder(const Model& model, int max_rows, Backend& backend, Allocations& memory);

  // Precedes the first step of a slot, whose sequence has `length` tokens.
  void Admit(int slot, int length) { rotations_.Admit(slot, length); }

  // Precedes each step, with its rows in host memory.
  void Plan(std::span<const TokenRef> rows);

  // Writes every row to the cache, and returns the final hidden states of the scored rows.
  Tensor Forward(const Batch& batch, const KvCache& cache, Communicator& shards);

  // Takes the hidden states of a model that is not split through its layers, in place. Every row
  // counts as scored.
  void ForwardLayers(const Batch& batch, const KvCache& cache, Tensor states);

  // Is shown each linear's input, when the linear is enqueued.
  using LinearObserver = std::function<void(const LinearWeights& linear, const Tensor& in)>;
  void ObserveLinears(LinearObserver observer) { observer_ = std::move(observer); }

  // Returns this shard's slice of the logits, for at most logit_rows() hidden states.
  Tensor Logits(const Tensor& hidden);
  int logit_rows() const { return logits_.rows; }

  // Lets the back end time each shape of linear, on whatever the last step left in the buffers.
  void Calibrate();

 private:
  Tensor Embed(const Batch& batch, Communicator& shards);
  // Narrows `residual` to the scored rows, and returns what is still to be added to it.
  Tensor Layers(const Batch& batch, const KvCache& cache, Communicator& shards, Tensor& residual);
  Tensor Attention(int index, const Tensor& normed, const Tensor& rotations, const Batch& batch,
                   const KvCache& cache);
  Tensor Mlp(const LayerWeights& layer, const Tensor& normed, const Tensor& buffer);
  Tensor Norm(const NormWeights& norm, const Tensor& residual, const Tensor& addend);
  Tensor Linear(const LinearWeights& linear, const Tensor& in, const Tensor& buffer);
  Tensor Select(const Batch& batch, const Tensor& in, const Tensor& buffer);

  Model model_;
  Backend& backend_;
  LinearObserver observer_;
  HeadSlice heads_;
  Rotations rotations_;
  DeviceSpan<const float> slopes_;

  Tensor residual_;
  Tensor normed_;
  Tensor gathered_;
  Tensor qkv_;
  Tensor attended_;
  Tensor up_;
  Tensor activated_;
  Tensor branch_;  // What attention or the MLP adds to the residual.
  Tensor parallel_branch_;
  Tensor scored_residual_;
  Tensor scored_attended_;
  Tensor logits_;
};

}  // namespace nybble

#endif  // NYBBLE_SHARD_MODEL_DECODER_H_
