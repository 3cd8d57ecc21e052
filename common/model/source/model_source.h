// The one interface through which every program reads a model, however it is stored.

#ifndef NYBBLE_COMMON_MODEL_SOURCE_MODEL_SOURCE_H_
#define NYBBLE_COMMON_MODEL_SOURCE_MODEL_SOURCE_H_

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/json_cursor.h"
#include "common/model/model_config.h"

namespace nybble::source {

// The groups of a model's settings. Each has the keys of the file in which transformers keeps it,
// so that one parser serves every kind of source.
enum class Settings {
  kModel,          // config.json
  kGeneration,     // generation_config.json
  kQuantization,   // A `quantization_config` that is stored outside config.json.
  kTokenizer,      // tokenizer_config.json
  kAddedTokens,    // added_tokens.json
  kSpecialTokens,  // special_tokens_map.json
  // An embedding model has these, from sentence-transformers.
  kModules,          // modules.json, whose list is under the key "modules".
  kPooling,          // The config.json in the folder of the pooling module.
  kSentenceEncoder,  // sentence_bert_config.json
  kSentenceModel,    // config_sentence_transformers.json
};

struct SourceJson {
  JsonCursor Root(absl::Status& status) const { return JsonCursor::InFile(json, origin, status); }

  std::string origin;  // Where it came from, for errors.
  Json json;           // An object, or null if the model has no such settings.
};

struct SourceText {
  std::string origin;
  std::string text;
};

// A tokenizer's tokens, in the form in which they were published.
struct Vocabulary {
  enum class Form { kTokenizerJson, kTekken, kSentencePiece, kTiktoken, kVocabAndMerges };

  Form form = Form::kTokenizerJson;
  SourceText tokens;
  SourceText merges;  // Only for kVocabAndMerges.
};

// The file that holds each tensor, by the tensor's name.
using WeightMap = std::map<std::string, std::string>;

// The files to map into memory. A file's name tells its format.
struct WeightFiles {
  std::filesystem::path folder;
  std::vector<std::string> names;  // Relative to `folder`.
  WeightMap index;                 // Empty unless the model has an index.
};

// Each call reads anew, and any number of threads may share a source. model_settings.h interprets
// the settings.
class ModelSource {
 public:
  virtual ~ModelSource() = default;

  // What OpenModelSource takes to open the same model in another process.
  virtual const std::filesystem::path& path() const = 0;

  virtual absl::StatusOr<SourceJson> Read(Settings settings) const = 0;

  // These give NOT_FOUND if the model lacks the part. For a chat template, its message is the cause
  // if one is known, and otherwise empty.
  virtual absl::StatusOr<Vocabulary> ReadVocabulary() const = 0;
  virtual absl::StatusOr<SourceText> ReadChatTemplate() const = 0;
  virtual absl::StatusOr<WeightFiles> FindWeights(const ModelConfig& config) const = 0;
};

// Chooses the kind of source for a model on this host. ResolveModel finds or downloads one.
std::unique_ptr<ModelSource> OpenModelSource(const std::filesystem::path& path);

}  // namespace nybble::source

#endif  // NYBBLE_COMMON_MODEL_SOURCE_MODEL_SOURCE_H_
