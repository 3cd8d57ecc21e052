#include "shard/model/decoder.h"

namespace nybble {

Decoder::Decoder(const Model& model, int max_rows, Backend& backend, Allocations& memory)
    : model_(model),
      backend_(backend),
      heads_{model.slice.query_heads.size(), model.slice.kv_heads.size(), model.config.head_size,
             memory.NewCopy(model.slice.first_query)},
      frequencies_(memory.NewCopy(model.config.rope_frequencies)) {
  const LayerWeights& layer = model.weights.layers.front();
  const int hidden = model.config.hidden_size;
  if (model.config.position_encoding == PositionEncoding::kRotary) {
    rotations_ = memory.NewTensor(max_rows, model.config.head_size, FloatType::kFp32);
  }
  residual_ = memory.NewTensor(max_rows, hidden);
  normed_ = memory.NewTensor(max_rows, hidden);
  qkv_ = memory.NewTensor(max_rows, layer.qkv.spec.outputs);
  attended_ = memory.NewTensor(max_rows, layer.attention_out.spec.inputs);
  up_ = memory.NewTensor(max_rows, layer.up.spec.outputs);
  activated_ = memory.NewTensor(max_rows, layer.down.spec.inputs);
  branch_ = memory.NewTensor(max_rows, hidden);
  scored_residual_ = memory.NewTensor(max_rows, hidden);
  scored_attended_ = memory.NewTensor(max_rows, attended_.cols);
  logits_ = memory.NewTensor(kLogitRows, model.slice.vocabulary.size(), FloatType::kFp32);
}

Tensor Decoder::Forward(const Batch& batch, const KvCache& cache, Communicator& shards) {
  Tensor residual = Embed(batch, shards);
  Tensor branch;
  const int layer_count = model_.config.layer_count;
  for (int index = 0; index < layer_count; ++index) {
    const LayerWeights& layer = model_.weights.layers[index];
    Tensor attended =
        Attention(layer, Norm(layer.attention_norm, residual, branch), batch, cache.Layer(index));
    // With the last keys and values written, only the scored rows still matter.
    if (index == layer_count - 1 && batch.scored.size < batch.rows.size) {
      if (batch.scored.size == 0) return {};
      residual = Select(batch, residual, scored_residual_);
      attended = Select(batch, attended, scored_attended_);
    }
    branch = Linear(layer.attention_out, attended, branch_);
    shards.AllReduce(branch);
    branch = Mlp(layer, Norm(layer.mlp_norm, residual, branch));
    shards.AllReduce(branch);
  }
  return Norm(model_.weights.final_norm, residual, branch);
}

Tensor Decoder::Logits(const Tensor& hidden) {
  return Linear(model_.weights.head(), hidden, logits_);
}

Tensor Decoder::Embed(const Batch& batch, Communicator& shards) {
  const int rows = static_cast<int>(batch.rows.size);
  const ModelWeights& weights = model_.weights;
  EmbedOp op{.rows = batch.rows,
             .history = batch.history,
             .tokens = {weights.token_embedding.matrix.get(), model_.slice.vocabulary.begin},
             .out = residual_.FirstRows(rows)};
  if (weights.position_embedding) {
    op.positions = {weights.position_embedding->matrix.get(), model_.slice.positions.begin};
  }
  backend_.Run(op);
  shards.AllReduce(op.out);
  if (rotations_.data != nullptr) {
    backend_.Run(RotationsOp{batch.rows, frequencies_, rotations_.FirstRows(rows)});
  }
  return op.out;
}

Tensor Decoder::Attention(const LayerWeights& layer, const Tensor& normed, const Batch& batch,
                          const KvView& cache) {
  const Tensor qkv = Linear(layer.qkv, normed, qkv_);
  const Tensor out = attended_.FirstRows(qkv.rows);
  backend_.Run(WriteKvOp{batch.rows, heads_, qkv, rotations_.FirstRows(qkv.rows), cache});
  backend_.Run(AttendOp{batch.rows, heads_, qkv, cache, out});
  return out;
}

Tensor Decoder::Mlp(const LayerWeights& layer, const Tensor& normed) {
  const Tensor activated = activated_.FirstRows(normed.rows);
  backend_.Run(ActivateOp{Linear(layer.up, normed, up_), model_.config.activation, activated});
  return Linear(layer.down, activated, branch_);
}

Tensor Decoder::Norm(const NormWeights& norm, const Tensor& residual, const Tensor& addend) {
  const Tensor out = normed_.FirstRows(residual.rows);
  backend_.Run(NormOp{.residual = residual,
                      .addend = addend,
                      .kind = model_.config.norm,
                      .epsilon = model_.config.norm_epsilon,
                      .weight = norm.weight.values,
                      .bias = norm.bias.values,
                      .out = out});
  return out;
}

Tensor Decoder::Linear(const LinearWeights& linear, const Tensor& in, const Tensor& buffer) {
  const Tensor out = buffer.FirstRows(in.rows);
  backend_.Run(LinearOp{in, linear.matrix.get(), linear.bias.values, out});
  return out;
}

Tensor Decoder::Select(const Batch& batch, const Tensor& in, const Tensor& buffer) {
  const Tensor out = buffer.FirstRows(static_cast<int>(batch.scored.size));
  backend_.Run(SelectRowsOp{batch.scored, in, out});
  return out;
}

}  // namespace nybble
