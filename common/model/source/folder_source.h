// A model in a folder, with the files that transformers writes.

#ifndef NYBBLE_COMMON_MODEL_SOURCE_FOLDER_SOURCE_H_
#define NYBBLE_COMMON_MODEL_SOURCE_FOLDER_SOURCE_H_

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/model/source/model_source.h"

namespace nybble::source {

inline constexpr char kConfigFile[] = "config.json";
inline constexpr char kGenerationFile[] = "generation_config.json";
inline constexpr char kTokenizerConfigFile[] = "tokenizer_config.json";
inline constexpr char kAddedTokensFile[] = "added_tokens.json";
inline constexpr char kSpecialTokensFile[] = "special_tokens_map.json";
inline constexpr char kModulesFile[] = "modules.json";
inline constexpr char kSentenceEncoderFile[] = "sentence_bert_config.json";
inline constexpr char kSentenceModelFile[] = "config_sentence_transformers.json";

// Where checkpoints from before `quantization_config` keep their settings, and the method that each
// file implies.
struct QuantizationFile {
  const char* name;
  const char* method;
};
inline constexpr QuantizationFile kQuantizationFiles[] = {{"quantize_config.json", "gptq"},
                                                          {"quant_config.json", "awq"},
                                                          {"hf_quant_config.json", "modelopt"}};

// Where a chat template may be, best first. The last two belong to the processor of a model that
// also takes images.
inline constexpr const char* kTemplateFiles[] = {"chat_template.jinja", kTokenizerConfigFile,
                                                 "chat_template.json", "processor_config.json"};

struct VocabularyFiles {
  Vocabulary::Form form;
  std::vector<std::string> names;  // All are needed.
};

class FolderSource final : public ModelSource {
 public:
  explicit FolderSource(std::filesystem::path folder) : folder_(std::move(folder)) {}

  const std::filesystem::path& path() const override { return folder_; }
  absl::StatusOr<SourceJson> Read(Settings settings) const override;
  absl::StatusOr<Vocabulary> ReadVocabulary() const override;
  absl::StatusOr<SourceText> ReadChatTemplate() const override;

  // The first of WeightFileCandidates that exists, or the files that it lists, or else the folder's
  // only safetensors file.
  absl::StatusOr<WeightFiles> FindWeights(const ModelConfig& config) const override;

  // Where the vocabulary may be, best first. tokenizer_config.json can add a file to these.
  std::vector<VocabularyFiles> VocabularyCandidates() const;

 private:
  bool Has(const std::string& name) const;
  absl::StatusOr<SourceJson> ReadOptional(const std::string& name) const;
  absl::StatusOr<SourceJson> ReadQuantizationFile() const;
  absl::StatusOr<SourceJson> ReadModules() const;
  absl::StatusOr<SourceText> ReadText(const std::string& name) const;

  std::filesystem::path folder_;
};

}  // namespace nybble::source

#endif  // NYBBLE_COMMON_MODEL_SOURCE_FOLDER_SOURCE_H_
