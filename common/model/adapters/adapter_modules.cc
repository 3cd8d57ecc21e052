#include "common/model/adapters/adapter_modules.h"

#include <algorithm>
#include <set>
#include <utility>
#include <variant>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "common/base/printable.h"
#include "common/model/other_modalities.h"

namespace nybble::inline model {
namespace {

constexpr std::string_view kPeftPrefix = "base_model.model.";

// The linears of a model that an adapter can change, by their bare names.
struct Linears {
  struct Shape {
    int outputs = 0;
    int inputs = 0;
  };

  explicit Linears(const ModelConfig& model);

  std::map<std::string, Shape> shapes;
  // The keys and values of layers that reuse earlier ones. Published checkpoints have them.
  std::set<std::string> idle;

 private:
  void Add(const std::string& prefix, std::string_view name, Shape shape);
  void AddMixer(const AttentionSpec& spec, const std::string& prefix, const ModelConfig& model);
  void AddMixer(const DeltaNetSpec& spec, const std::string& prefix, const ModelConfig& model);
  void AddMixer(const ShortConvolutionSpec& spec, const std::string& prefix,
                const ModelConfig& model);
  void AddLayer(const LayerSpec& layer, const std::string& prefix, const ModelConfig& model);
};

Linears::Linears(const ModelConfig& model) {
  shapes[std::string(model.names.head)] = {model.vocab_size, model.hidden_size};
  if (const auto& inputs = model.per_layer_inputs) {
    shapes[std::string(inputs->projection)] = {model.layer_count() * inputs->size,
                                               model.hidden_size};
  }
  for (int index = 0; index < model.layer_count(); ++index) {
    AddLayer(model.layers[index], absl::StrCat(model.names.layers, ".", index, "."), model);
  }
}

void Linears::Add(const std::string& prefix, std::string_view name, Shape shape) {
  if (!name.empty() && shape.outputs > 0 && shape.inputs > 0) {
    shapes[absl::StrCat(prefix, name)] = shape;
  }
}

void Linears::AddMixer(const AttentionSpec& spec, const std::string& prefix,
                       const ModelConfig& model) {
  const int hidden = model.hidden_size;
  const int queries = model.query_heads * spec.head_size;
  const int keys = spec.kv_heads * spec.head_size;
  if (spec.fused_qkv.empty()) {
    Add(prefix, spec.query, {spec.has_gates ? 2 * queries : queries, hidden});
    for (const std::string_view name : {spec.key, spec.value}) {
      if (spec.kv_source) idle.insert(absl::StrCat(prefix, name));
      Add(prefix, name, {keys, hidden});
    }
  }
  Add(prefix, spec.fused_qkv, {queries + 2 * keys, hidden});
  Add(prefix, spec.out, {hidden, queries});
}

void Linears::AddMixer(const DeltaNetSpec& spec, const std::string& prefix,
                       const ModelConfig& model) {
  const int hidden = model.hidden_size;
  if (spec.fused_qkvz.empty()) {
    Add(prefix, spec.qkv, {2 * spec.keys() + spec.values(), hidden});
    Add(prefix, spec.z, {spec.values(), hidden});
    for (const auto name : {spec.b, spec.a}) Add(prefix, name, {spec.value_heads, hidden});
  }
  Add(prefix, spec.fused_qkvz, {2 * spec.keys() + 2 * spec.values(), hidden});
  Add(prefix, spec.fused_ba, {2 * spec.value_heads, hidden});
  Add(prefix, spec.out, {hidden, spec.values()});
}

void Linears::AddMixer(const ShortConvolutionSpec& spec, const std::string& prefix,
                       const ModelConfig& model) {
  Add(prefix, spec.in, {3 * model.hidden_size, model.hidden_size});
  Add(prefix, spec.out, {model.hidden_size, model.hidden_size});
}

void Linears::AddLayer(const LayerSpec& layer, const std::string& prefix,
                       const ModelConfig& model) {
  if (layer.recurrence) {
    std::visit([&](const auto& spec) { AddMixer(spec, prefix, model); }, *layer.recurrence);
  } else {
    AddMixer(layer.attention, prefix, model);
  }
  const auto add = [&](std::string_view name, int outputs, int inputs) {
    Add(prefix, name, {outputs, inputs});
  };
  const int hidden = model.hidden_size;
  add(layer.shared_gate, 1, hidden);
  const MlpSpec& mlp = layer.mlp;
  if (mlp.fused_gate_up.empty()) {
    add(mlp.gate, mlp.size, hidden);
    add(mlp.up, mlp.size, hidden);
  }
  add(mlp.fused_gate_up, 2 * mlp.size, hidden);
  add(mlp.down, hidden, mlp.size);
  if (layer.experts) add(layer.experts->router.front(), layer.experts->count, hidden);
  if (layer.input_gate && model.per_layer_inputs) {
    add(layer.input_gate->gate, model.per_layer_inputs->size, hidden);
    add(layer.input_gate->out, hidden, model.per_layer_inputs->size);
  }
}

template <typename... Parts>
absl::Status BadTensor(std::string_view tensor, const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat("the tensor ", Printable(tensor), " ", parts...));
}

// A tensor's name, taken apart.
struct Role {
  std::string_view module;                       // As in transformers' model.
  std::string AdaptedModule::* field = nullptr;  // Null if LoRA has no such tensor.
};

Role RoleOf(std::string_view tensor) {
  // A state dict that was saved without PEFT's help still has the adapter's name, "default".
  static constexpr std::pair<std::string_view, std::string AdaptedModule::*> kEndings[] = {
      {".lora_A.weight", &AdaptedModule::a},
      {".lora_B.weight", &AdaptedModule::b},
      {".lora_A.default.weight", &AdaptedModule::a},
      {".lora_B.default.weight", &AdaptedModule::b},
      {".base_layer.weight", &AdaptedModule::base_copy}};
  std::string_view module = absl::StripPrefix(tensor, kPeftPrefix);
  for (const auto& [ending, field] : kEndings) {
    if (absl::ConsumeSuffix(&module, ending)) return {module, field};
  }
  return {module};
}

absl::Status Unsupported(std::string_view tensor, const Role& role, const ModelConfig& model) {
  constexpr std::string_view kMerge = "; merge the adapter into the weights";
  if (absl::StrContains(tensor, ".experts.") || absl::StrContains(tensor, "_moe.")) {
    return BadTensor(tensor, "is of an expert, and adapters cannot change those", kMerge);
  }
  if (absl::StrContains(role.module, model.names.token_embedding)) {
    return BadTensor(tensor, "is of the embedding, and adapters cannot change that", kMerge);
  }
  if (role.field == nullptr || role.field == &AdaptedModule::base_copy) {
    return BadTensor(tensor, "is neither lora_A nor lora_B of a linear, as in plain LoRA", kMerge);
  }
  return BadTensor(tensor, "is of a linear that this ", model.model_type,
                   " model lacks; the adapter is for another model");
}

absl::Status CheckShapes(const AdaptedModule& module, Linears::Shape linear,
                         const TensorShapes& tensors) {
  using Sizes = std::vector<int64_t>;
  if (module.a.empty() || module.b.empty()) {
    return BadTensor(std::max({module.a, module.b, module.base_copy}), "has no ",
                     module.a.empty() ? "lora_A" : "lora_B", " beside it");
  }
  const int rank = module.low_rank.rank;
  const Sizes& stored_a = tensors.at(module.a);
  const bool rank_differs = stored_a.size() == 2 && stored_a.front() != rank;
  for (const auto& [name, wanted] : {std::pair{module.a, Sizes{rank, linear.inputs}},
                                     {module.b, Sizes{linear.outputs, rank}},
                                     {module.base_copy, Sizes{linear.outputs, linear.inputs}}}) {
    if (name.empty() || tensors.at(name) == wanted) continue;
    return BadTensor(name, "has the shape [", absl::StrJoin(tensors.at(name), ", "),
                     "] in place of [", absl::StrJoin(wanted, ", "), "]; ",
                     rank_differs ? "check r and rank_pattern in adapter_config.json"
                                  : "the adapter is for another model");
  }
  return absl::OkStatus();
}

}  // namespace

std::string_view BareModuleName(const TensorNames& names, std::string_view module) {
  while (absl::ConsumePrefix(&module, "model.") ||
         absl::ConsumePrefix(&module, "language_model.") ||
         (!names.body.empty() && absl::ConsumePrefix(&module, names.body))) {
  }
  return module;
}

absl::StatusOr<AdaptedModules> MatchAdapter(const AdapterConfig& adapter,
                                            const TensorShapes& tensors, const ModelConfig& model) {
  const Linears linears(model);
  AdaptedModules modules;
  for (const auto& [tensor, shape] : tensors) {
    const Role role = RoleOf(tensor);
    const std::string name(BareModuleName(model.names, role.module));
    if (IsOfOtherModality(name) || linears.idle.contains(name)) continue;
    if (role.field == nullptr || !linears.shapes.contains(name) ||
        (role.field == &AdaptedModule::base_copy && name != model.names.head)) {
      return Unsupported(tensor, role, model);
    }
    const auto [entry, is_new] = modules.try_emplace(name);
    std::string& stored = entry->second.*role.field;
    if (!stored.empty()) return BadTensor(tensor, "repeats ", Printable(stored));
    stored = tensor;
    if (is_new) {
      ABSL_ASSIGN_OR_RETURN(entry->second.low_rank, adapter.Of(role.module));
    }
  }
  if (modules.empty()) {
    return absl::InvalidArgumentError("none of its tensors is of the language model");
  }
  for (const auto& [name, module] : modules) {
    ABSL_RETURN_IF_ERROR(CheckShapes(module, linears.shapes.at(name), tensors));
  }
  return modules;
}

}  // namespace nybble::inline model
