// A family is a set of models whose config.json is read in one way.
//
// Each file NAME.cc in common/model/families defines one, as `extern const Family kName`. The build
// finds the files and writes AllFamilies.

#ifndef NYBBLE_COMMON_MODEL_FAMILIES_COMMON_FAMILY_H_
#define NYBBLE_COMMON_MODEL_FAMILIES_COMMON_FAMILY_H_

#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "common/base/json_cursor.h"
#include "common/model/model_config.h"
#include "common/model/rope_options.h"

namespace nybble::families {

// Limits on a config's sizes, far above those of any published model.
inline constexpr int kMaxWidth = 1 << 20;
inline constexpr int kMaxLayers = 1 << 12;
inline constexpr int kMaxHeads = 1 << 10;
inline constexpr int kMaxVocabulary = 1 << 22;

struct FamilyInput {
  JsonCursor json;  // config.json, or its text_config. Errors are recorded in its status.
  std::string_view model_type;  // One of the family's `model_types`.
  std::optional<int> max_total_tokens;
  RopeOptions rope_flags;
};

struct Family {
  using Types = std::array<std::string_view, 4>;  // Values of model_type, in lower case.

  Types model_types;
  // Of the models that add vision or audio, and keep this family's settings in text_config. If that
  // names no model_type, it is the one at the same index.
  Types wrapper_types;
  ModelConfig (*parse)(const FamilyInput& input) = nullptr;
  // Whether `parse` reads per_layer_config and num_kv_shared_layers, which are otherwise refused.
  bool reads_layer_settings = false;
};

std::span<const Family* const> AllFamilies();

}  // namespace nybble::families

#endif  // NYBBLE_COMMON_MODEL_FAMILIES_COMMON_FAMILY_H_
