// The flags that say which model to serve, and where it is kept.

#ifndef NYBBLE_COMMON_MODEL_SOURCE_MODEL_OPTIONS_H_
#define NYBBLE_COMMON_MODEL_SOURCE_MODEL_OPTIONS_H_

#include <string>

namespace nybble::source {

enum class LoadFormat { kAuto, kDummy };

struct ModelOptions {
  std::string model_id = "HuggingFaceTB/SmolLM2-135M-Instruct";  // A Hub id or a folder.
  std::string revision = "main";
  LoadFormat load_format = LoadFormat::kAuto;
  std::string hub_cache;  // Default: where huggingface_hub keeps its own.
};

// An entry of --lora-adapters.
struct AdapterOption {
  std::string id;        // By which requests choose it.
  std::string location;  // A Hub id or a folder.
  std::string revision = "main";
  std::string folder;  // Where its files are on this host, once they have been found.
};

}  // namespace nybble::source

#endif  // NYBBLE_COMMON_MODEL_SOURCE_MODEL_OPTIONS_H_
