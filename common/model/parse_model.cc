#include "common/model/parse_model.h"

#include <algorithm>
#include <set>
#include <string>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/model/families/common/family.h"

namespace nybble::inline model {
namespace {

using families::Family;

const Family* FindFamily(std::string_view type, Family::Types Family::* types) {
  if (type.empty()) return nullptr;
  for (const Family* family : families::AllFamilies()) {
    if (std::ranges::count(family->*types, type) > 0) return family;
  }
  return nullptr;
}

// The type of a wrapper's language model. Some configs leave it out, or repeat the wrapper's.
std::string TextType(const Family& family, std::string_view wrapper_type, const JsonCursor& text) {
  std::string named = text["model_type"].Name(wrapper_type);
  if (named != wrapper_type) return named;
  const Family::Types& wrappers = family.wrapper_types;
  return std::string(family.model_types[std::ranges::find(wrappers, named) - wrappers.begin()]);
}

void RefuseType(const JsonCursor& json) {
  std::set<std::string_view> served;
  for (const Family* family : families::AllFamilies()) {
    served.insert(family->model_types.begin(), family->model_types.end());
    served.insert(family->wrapper_types.begin(), family->wrapper_types.end());
  }
  served.erase("");
  json["model_type"].Reject(
      absl::StrCat("an architecture that Nybble serves: ", absl::StrJoin(served, ", ")));
}

// The keys by which transformers changes a model of any family.
void RefuseSharedKeys(const JsonCursor& json, const Family& family) {
  if (!json["is_causal"].Flag(true)) {
    json["is_causal"].Reject("true, as Nybble does not implement attention to later tokens");
  }
  json["is_encoder_decoder"].RefuseIfSet("encoders");
  json["attention_chunk_size"].RefuseIfSet("chunked attention");
  json["configuration_files"].RefuseIfSet("a config for each version of transformers");
  if (family.reads_layer_settings) return;
  json["per_layer_config"].RefuseIfSet("settings for single layers");
  json["num_kv_shared_layers"].RefuseIfSet("layers that share their keys and values");
}

void CheckKernelLimits(const JsonCursor& json, const ModelConfig& config) {
  std::set<std::tuple<int, int, int, bool>> kinds;
  for (const LayerSpec& layer : config.layers) {
    if (layer.recurrence) continue;
    const AttentionSpec& attention = layer.attention;
    const int head_size = attention.head_size;
    if (head_size < 2 || head_size > kMaxHeadSize || head_size % 2 != 0) {
      json.FailDocument(absl::StrCat("the head size is ", head_size,
                                     "; it must be an even number from 2 to ", kMaxHeadSize));
    }
    kinds.emplace(attention.kv_heads, head_size, attention.window, attention.kv_source.has_value());
  }
  if (kinds.size() > kMaxAttentionKinds) {
    json["per_layer_config"].Fail(absl::StrCat(
        "gives ", kinds.size(), " kinds of attention layer; the limit is ", kMaxAttentionKinds));
  }
  if (config.context_length < 2) {
    json.FailDocument("a context of 1 token leaves no room for output");
  }
}

std::string DeclaredDtype(const JsonCursor& json, std::string_view fallback) {
  return json.Either("dtype", "torch_dtype").Name(fallback);
}

}  // namespace

ModelConfig ParseModel(const JsonCursor& json, std::optional<int> max_total_tokens,
                       const RopeOptions& rope) {
  const std::string type = json["model_type"].Name("");
  const Family* wrapped = FindFamily(type, &Family::wrapper_types);
  const JsonCursor text = wrapped != nullptr ? json["text_config"].Required() : json;
  const std::string text_type = wrapped != nullptr ? TextType(*wrapped, type, text) : type;
  const Family* family = FindFamily(text_type, &Family::model_types);
  if (family == nullptr) {
    RefuseType(text);
    return {};
  }
  RefuseSharedKeys(json, *family);
  RefuseSharedKeys(text, *family);
  ModelConfig config = family->parse({text, text_type, max_total_tokens, rope});
  config.model_type = type;
  config.bfloat16_weights = DeclaredDtype(json, DeclaredDtype(text, "")) == "bfloat16";
  if (wrapped != nullptr) {
    // The head belongs to the wrapper. A stored head that differs is used in any case.
    config.tied_embeddings =
        json["tie_word_embeddings"].Flag(text["tie_word_embeddings"].Flag(true));
  }
  CheckKernelLimits(text, config);
  return config;
}

}  // namespace nybble::inline model
