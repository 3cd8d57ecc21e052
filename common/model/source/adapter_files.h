// A LoRA adapter in a folder, with the files that PEFT writes.

#ifndef NYBBLE_COMMON_MODEL_SOURCE_ADAPTER_FILES_H_
#define NYBBLE_COMMON_MODEL_SOURCE_ADAPTER_FILES_H_

#include <filesystem>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "common/model/adapters/adapter_config.h"
#include "common/model/model_config.h"
#include "common/model/source/model_options.h"

namespace nybble::source {

inline constexpr char kAdapterConfigFile[] = "adapter_config.json";
inline constexpr const char* kAdapterWeightFiles[] = {"adapter_model.safetensors",
                                                      "adapter_model.bin"};  // Best first.

absl::StatusOr<AdapterConfig> ReadAdapterConfig(const std::filesystem::path& folder);

// The first of kAdapterWeightFiles that is in the folder.
absl::StatusOr<std::string> FindAdapterWeights(const std::filesystem::path& folder);

// Says which adapter an error is about. An OK status stays so.
absl::Status OfAdapter(const AdapterOption& adapter, const absl::Status& status);

// Refuses an adapter that does not suit the model, by its config and the header of its safetensors
// file. It skips those without a folder. Whatever it cannot read is left to the shards' loader.
absl::Status CheckAdapters(std::span<const AdapterOption> adapters, const ModelConfig& model);

}  // namespace nybble::source

#endif  // NYBBLE_COMMON_MODEL_SOURCE_ADAPTER_FILES_H_
