#include "shard/model/locate_weights.h"

#include <algorithm>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/quantize_weights.h"
#include "shard/model/tensor_names.h"

namespace nybble {
namespace {

// Some of the outputs of one stored linear.
struct Source {
  std::string module;
  int outputs = 0;
  Range rows;
};

struct LinearRequest {
  std::vector<Source> sources;
  int inputs = 0;
  Range cols;
  WeightPrecision precision = WeightPrecision::kFloat16;
  bool transposed = false;
  bool has_bias = false;
};

WeightFormat FormatOf(WeightPrecision precision, bool bf16) {
  if (precision == WeightPrecision::kInt4) return WeightFormat::kInt4;
  if (precision == WeightPrecision::kNf4) return WeightFormat::kNf4;
  if (precision == WeightPrecision::kFp4) return WeightFormat::kFp4;
  if (precision == WeightPrecision::kInt8) return WeightFormat::kInt8;
  return bf16 ? WeightFormat::kBf16 : WeightFormat::kFp16;
}

// Walks the model once. The first failure is kept, and reported at the end.
class Locator {
 public:
  Locator(const Checkpoint& checkpoint, const ModelConfig& config, const ShardSlice& slice,
          Precisions precisions)
      : checkpoint_(checkpoint),
        config_(config),
        slice_(slice),
        precisions_(precisions),
        names_(NamesOf(config)) {
    for (std::string& name : checkpoint.TensorNames()) unused_.insert(std::move(name));
    if (!unused_.contains(absl::StrCat(names_.token_embedding, ".weight"))) body_ = names_.body;
  }

  absl::StatusOr<ModelWeights> Locate() {
    ModelWeights weights;
    const std::string head(names_.head);
    std::string embedding = InBody(names_.token_embedding);
    // Of two tied tensors, a checkpoint may hold either or both.
    if (config_.tied_embeddings && unused_.erase(head + ".weight") > 0 &&
        !unused_.contains(embedding + ".weight")) {
      embedding = head;
    }
    weights.token_embedding =
        Table({embedding, config_.vocab_size, slice_.vocabulary}, precisions_.head);
    if (config_.position_encoding == PositionEncoding::kLearned) {
      weights.position_embedding =
          Table({InBody(names_.position_embedding), config_.context_length, slice_.positions},
                WeightPrecision::kFloat16);
    }
    for (int layer = 0; layer < config_.layer_count && status_.ok(); ++layer) {
      weights.layers.push_back(Layer(absl::StrCat(body_, names_.layers, ".", layer, ".")));
    }
    weights.final_norm = Norm(InBody(names_.final_norm));
    if (!config_.tied_embeddings) {
      weights.untied_head = Table({head, config_.vocab_size, slice_.vocabulary}, precisions_.head);
    }
    RefuseUnused();
    if (!status_.ok()) return status_;
    return weights;
  }

 private:
  std::string InBody(std::string_view name) const { return absl::StrCat(body_, name); }

  StoredTensor Find(const std::string& name, const Checkpoint::Shape& shape) {
    unused_.erase(name);
    absl::StatusOr<StoredTensor> tensor = checkpoint_.Find(name, shape);
    status_.Update(tensor.status());
    return std::move(tensor).value_or(StoredTensor{});
  }

  VectorWeights Vector(const std::string& name, int size) {
    return {{{Find(name, {size}), {0, size}}}};
  }

  NormWeights Norm(const std::string& module) {
    const int size = config_.hidden_size;
    return {Vector(module + ".weight", size),
            config_.norm == NormKind::kLayer ? Vector(module + ".bias", size) : VectorWeights{}};
  }

  LinearWeights Linear(const LinearRequest& request) {
    LinearWeights linear{.inputs = request.cols, .unsplit_inputs = request.inputs};
    for (const auto& [module, outputs, rows] : request.sources) {
      const std::string name = module + ".weight";
      linear.parts.push_back({request.transposed
                                  ? Find(name, {request.inputs, outputs}).Transposed()
                                  : Find(name, {outputs, request.inputs}),
                              rows});
      linear.spec.outputs += rows.size();
      if (!request.has_bias) continue;
      const StoredTensor bias = Find(module + ".bias", {outputs});
      // Where the inputs are split, the shards' outputs are summed, so only the first adds the
      // bias.
      if (request.cols.begin == 0) linear.bias.parts.push_back({bias, rows});
    }
    const bool bf16 = linear.parts.front().tensor.type == FloatType::kBf16;
    linear.spec.format = FormatOf(request.precision, bf16 && precisions_.keeps_bf16);
    linear.spec.inputs = request.cols.size();
    linear.spec.group_size = DefaultGroupSize(linear.spec.format);
    linear.spec.group_offset = request.cols.begin % linear.spec.group_size;
    return linear;
  }

  LinearWeights Table(const Source& source, WeightPrecision precision) {
    return Linear({{source}, config_.hidden_size, Hidden(), precision});
  }

  std::vector<Source> QkvSources(const std::string& layer) const {
    const int queries = config_.query_heads * config_.head_size;
    const int keys = config_.kv_heads * config_.head_size;
    const Range query_rows = slice_.query_heads.Times(config_.head_size);
    const Range key_rows = slice_.kv_heads.Times(config_.head_size);
    if (names_.fused_qkv.empty()) {
      return {{absl::StrCat(layer, names_.query), queries, query_rows},
              {absl::StrCat(layer, names_.key), keys, key_rows},
              {absl::StrCat(layer, names_.value), keys, key_rows}};
    }
    const std::string module = absl::StrCat(layer, names_.fused_qkv);
    const int outputs = queries + 2 * keys;
    if (!names_.fused_by_kv_head) {
      return {{module, outputs, query_rows},
              {module, outputs, key_rows.Plus(queries)},
              {module, outputs, key_rows.Plus(queries + keys)}};
    }
    const int group = config_.query_heads / config_.kv_heads;
    std::vector<Source> sources;
    const auto add_head = [&](int kv_head, int place) {
      const Range head = Range{place, place + 1}.Plus(kv_head * (group + 2));
      sources.push_back({module, outputs, head.Times(config_.head_size)});
    };
    for (int head = slice_.query_heads.begin; head < slice_.query_heads.end; ++head) {
      add_head(head / group, head % group);
    }
    for (const int place : {group, group + 1}) {
      for (int head = slice_.kv_heads.begin; head < slice_.kv_heads.end; ++head)
        add_head(head, place);
    }
    return sources;
  }

  std::vector<Source> UpSources(const std::string& layer) const {
    const int size = config_.mlp_size;
    if (!names_.fused_gate_up.empty()) {
      const std::string module = absl::StrCat(layer, names_.fused_gate_up);
      return {{module, 2 * size, slice_.mlp}, {module, 2 * size, slice_.mlp.Plus(size)}};
    }
    const Source up = {absl::StrCat(layer, names_.up), size, slice_.mlp};
    if (!config_.gated_mlp) return {up};
    return {{absl::StrCat(layer, names_.gate), size, slice_.mlp}, up};
  }

  LayerWeights Layer(const std::string& layer) {
    const auto name = [&](std::string_view module) { return absl::StrCat(layer, module); };
    const auto linear = [&](std::vector<Source> sources, int inputs, Range cols, bool has_bias) {
      return Linear({std::move(sources), inputs, cols, precisions_.layers,
                     names_.transposed_linears, has_bias});
    };
    const auto head_norm = [&](std::string_view module) {
      return config_.head_norms ? Vector(name(module) + ".weight", config_.head_size)
                                : VectorWeights{};
    };
    const int hidden = config_.hidden_size;
    return {.attention_norm = Norm(name(names_.attention_norm)),
            .qkv = linear(QkvSources(layer), hidden, Hidden(), config_.qkv_bias),
            .query_norm = head_norm(names_.query_norm),
            .key_norm = head_norm(names_.key_norm),
            .attention_out =
                linear({{name(names_.attention_out), hidden, Hidden()}},
                       config_.query_heads * config_.head_size,
                       slice_.query_heads.Times(config_.head_size), config_.attention_out_bias),
            .mlp_norm = config_.block == BlockKind::kParallelOneNorm ? NormWeights{}
                                                                     : Norm(name(names_.mlp_norm)),
            .up = linear(UpSources(layer), hidden, Hidden(), config_.mlp_bias),
            .down = linear({{name(names_.down), hidden, Hidden()}}, config_.mlp_size, slice_.mlp,
                           config_.mlp_bias)};
  }

  void RefuseUnused() {
    for (const std::string& name : unused_) {
      const auto is_ending = [&](std::string_view ending) { return name.ends_with(ending); };
      if (std::ranges::any_of(names_.derived, is_ending)) continue;
      status_.Update(absl::InvalidArgumentError(
          absl::StrCat("the checkpoint has a tensor ", name,
                       " that the model of config.json does not use; check that config.json "
                       "belongs to these weights")));
      return;
    }
  }

  Range Hidden() const { return {0, config_.hidden_size}; }

  const Checkpoint& checkpoint_;
  const ModelConfig& config_;
  const ShardSlice& slice_;
  Precisions precisions_;
  TensorNames names_;
  std::string_view body_;
  std::set<std::string> unused_;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<ModelWeights> LocateWeights(const Checkpoint& checkpoint, const ModelConfig& config,
                                           const ShardSlice& slice, Precisions precisions) {
  return Locator(checkpoint, config, slice, precisions).Locate();
}

}  // namespace nybble
