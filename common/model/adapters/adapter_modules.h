// Matches the tensors of a LoRA adapter with the linears of a model.

#ifndef NYBBLE_COMMON_MODEL_ADAPTERS_ADAPTER_MODULES_H_
#define NYBBLE_COMMON_MODEL_ADAPTERS_ADAPTER_MODULES_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/model/adapters/adapter_config.h"
#include "common/model/model_config.h"

namespace nybble::inline model {

// What an adapter has for one linear. The strings are the names of its tensors.
struct AdaptedModule {
  std::string a;  // [rank][inputs]
  std::string b;  // [outputs][rank]
  // PEFT saves the model's own head beside an adapter of it. Usually empty.
  std::string base_copy;
  LowRank low_rank;
};

using TensorShapes = std::map<std::string, std::vector<int64_t>>;
using AdaptedModules = std::map<std::string, AdaptedModule>;  // By BareModuleName.

// A module's name without the prefixes that depend on the classes around it, such as
// layers.0.mlp.up_proj. It is the same for a checkpoint and its adapters.
std::string_view BareModuleName(const TensorNames& names, std::string_view module);

// Fails, naming a tensor, unless each is the A or B of a linear that adapters can change, and has
// its shape. Those that cannot affect text, as of a vision model, are left out.
absl::StatusOr<AdaptedModules> MatchAdapter(const AdapterConfig& adapter,
                                            const TensorShapes& tensors, const ModelConfig& model);

}  // namespace nybble::inline model

#endif  // NYBBLE_COMMON_MODEL_ADAPTERS_ADAPTER_MODULES_H_
