// The contents of a standard GPTQ checkpoint.
#ifndef NYBBLE_CLI_QUANTIZE_GPTQ_FILES_H_
#define NYBBLE_CLI_QUANTIZE_GPTQ_FILES_H_

#include <deque>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "cli/quantize/gptq.h"
#include "nlohmann/json_fwd.hpp"
#include "shard/load/checkpoint/stored_tensor.h"

namespace nybble::quantize {

// The files that are copied unchanged from the source model, if it has them.
inline constexpr std::string_view kCompanionFiles[] = {
    "generation_config.json",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "processor_config.json",
    "preprocessor_config.json",
    "vocab.json",
    "merges.txt",
    "tekken.json",
    "tiktoken.model",
};

// Returns the object for config.json's `quantization_config`, and for quantize_config.json.
nlohmann::json GptqConfig(const GptqSettings& settings);

// Collects the tensors of one safetensors file.
class TensorFile {
 public:
  // Adds a tensor of floats unchanged. The record's checkpoint must outlive this object.
  void AddCopy(std::string name, const load::TensorRecord& record);
  void AddFloats(std::string name, const std::vector<float>& values);
  // Adds a module's qweight, qzeros, scales and g_idx, as shard/load/formats/gptq.cc reads them.
  void AddRounded(const std::string& module, const RoundedMatrix& matrix,
                  const GptqSettings& settings);

  absl::Status Write(const std::filesystem::path& path) const;

 private:
  void Add(std::string name, std::string dtype, load::Shape shape, std::string_view bytes);

  std::deque<std::string> contents_;
  std::vector<load::NamedRecord> tensors_;
};

}  // namespace nybble::quantize

#endif  // NYBBLE_CLI_QUANTIZE_GPTQ_FILES_H_
