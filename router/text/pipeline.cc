#include "router/text/pipeline.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/json_file.h"
#include "router/text/byte_level.h"
#include "router/text/field.h"
#include "router/text/unicode.h"

namespace nybble {
namespace {

absl::Status CheckDecoder(const Field& field) {
  int stages = 0;
  ABSL_RETURN_IF_ERROR(
      field.ForEachStage("decoders", [&](std::string_view type, const Field& stage) {
        ++stages;
        return type == "ByteLevel" ? absl::OkStatus() : stage.Unsupported(Quoted(type));
      }));
  if (stages == 1) return absl::OkStatus();
  return field.Unsupported(absl::StrCat(stages, " ByteLevel stages instead of one"));
}

void AddToken(AddedToken token, Pipeline& pipeline) {
  if (token.normalized) {
    PieceBuffer storage;
    token.content = std::string(pipeline.normalizer.Apply({.text = token.content}, storage).text);
  }
  if (token.id >= std::ssize(pipeline.tokens)) pipeline.tokens.resize(token.id + 1);
  pipeline.tokens[token.id] = {.bytes = SpelledBytes(token.content), .special = token.special};
  AddedTokenMatcher& matcher = token.normalized ? pipeline.normalized_tokens : pipeline.raw_tokens;
  matcher.Add(std::move(token));
}

absl::StatusOr<Pipeline> BuildPipeline(const Field& root) {
  Pipeline pipeline;
  ABSL_ASSIGN_OR_RETURN(pipeline.model, Bpe::Read(root["model"]));
  ABSL_ASSIGN_OR_RETURN(pipeline.normalizer, Normalizer::Read(root["normalizer"]));
  ABSL_ASSIGN_OR_RETURN(pipeline.pre_tokenizer, PreTokenizer::Read(root["pre_tokenizer"]));
  ABSL_RETURN_IF_ERROR(CheckDecoder(root["decoder"]));

  for (const std::string& spelling : pipeline.model.spellings()) {
    pipeline.tokens.push_back({.bytes = SpelledBytes(spelling)});
  }
  ABSL_ASSIGN_OR_RETURN(std::vector<AddedToken> added,
                        ReadAddedTokens(root["added_tokens"], pipeline.model));
  for (AddedToken& token : added) AddToken(std::move(token), pipeline);
  for (const Pipeline::Token& token : pipeline.tokens) {
    pipeline.max_token_bytes = std::max(pipeline.max_token_bytes, token.bytes.size());
  }

  ABSL_ASSIGN_OR_RETURN(
      pipeline.post_processor,
      PostProcessor::Read(root["post_processor"], static_cast<int>(pipeline.tokens.size())));
  return pipeline;
}

}  // namespace

absl::StatusOr<Pipeline> ReadPipeline(const std::filesystem::path& path) {
  ABSL_ASSIGN_OR_RETURN(const nlohmann::json document, ReadJsonObject(path));
  absl::StatusOr<Pipeline> pipeline = BuildPipeline(Field(document));
  if (pipeline.ok()) return pipeline;
  return absl::Status(pipeline.status().code(),
                      absl::StrCat(path.string(), ": ", pipeline.status().message()));
}

Pipeline BytePipeline() {
  nlohmann::json document = nlohmann::json::parse(R"({
    "model": {"merges": []},
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false},
    "decoder": {"type": "ByteLevel"}
  })");
  for (int byte = 0; byte < 256; ++byte) {
    std::string letter;
    AppendCharacter(ByteLetter(byte), letter);
    document["model"]["vocab"][letter] = byte;
  }
  return BuildPipeline(Field(document)).value();
}

}  // namespace nybble
