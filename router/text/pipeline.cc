#include "router/text/pipeline.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "common/json_file.h"
#include "router/text/byte_level.h"
#include "router/text/field.h"
#include "router/text/tokenizer_config.h"
#include "router/text/unicode.h"

namespace nybble {
namespace {

void SetToken(TokenId id, std::string_view spelling, bool special, Pipeline& pipeline) {
  const Decoder& decoder = pipeline.decoder;
  if (id >= std::ssize(pipeline.tokens)) pipeline.tokens.resize(id + 1);
  Pipeline::Token& token = pipeline.tokens[id];
  token = {.bytes = decoder.Bytes(spelling, /*opens_text=*/false), .special = special};
  pipeline.opening_bytes.erase(id);
  if (std::string bytes = decoder.Bytes(spelling, /*opens_text=*/true); bytes != token.bytes) {
    pipeline.opening_bytes[id] = std::move(bytes);
  }
  // A text may hold the mark of a space itself, which is longer than the space.
  const size_t size = decoder.is_byte_level() ? token.bytes.size() : spelling.size();
  pipeline.max_token_bytes = std::max({pipeline.max_token_bytes, size, size_t{1}});
}

void AddToken(AddedToken token, Pipeline& pipeline) {
  PieceBuffer storage;
  const std::string matched(token.normalized
                                ? pipeline.normalizer.Apply({.text = token.content}, storage).text
                                : token.content);
  // Llama 2 normalizes "</s>" to "▁</s>", which is not how to show it.
  SetToken(token.id, token.special ? token.content : matched, token.special, pipeline);
  if (matched.empty()) return;
  token.content = matched;
  AddedTokenMatcher& matcher = token.normalized ? pipeline.normalized_tokens : pipeline.raw_tokens;
  matcher.Add(std::move(token));
}

absl::StatusOr<Pipeline> BuildPipeline(const Field& root) {
  Pipeline pipeline;
  ABSL_ASSIGN_OR_RETURN(Bpe model, Bpe::Read(root["model"]));
  ABSL_ASSIGN_OR_RETURN(pipeline.normalizer, Normalizer::Read(root["normalizer"]));
  ABSL_ASSIGN_OR_RETURN(pipeline.pre_tokenizer, PreTokenizer::Read(root["pre_tokenizer"]));
  ABSL_ASSIGN_OR_RETURN(pipeline.decoder, Decoder::Read(root["decoder"]));

  for (TokenId id = 0; id < std::ssize(model.spellings()); ++id) {
    SetToken(id, model.spellings()[id], /*special=*/false, pipeline);
  }
  ABSL_ASSIGN_OR_RETURN(std::vector<AddedToken> added,
                        ReadAddedTokens(root["added_tokens"], model));
  for (AddedToken& token : added) AddToken(std::move(token), pipeline);
  pipeline.model = std::move(model);

  ABSL_ASSIGN_OR_RETURN(
      pipeline.post_processor,
      PostProcessor::Read(root["post_processor"], static_cast<int>(pipeline.tokens.size())));
  return pipeline;
}

}  // namespace

absl::StatusOr<Pipeline> ReadPipeline(const std::filesystem::path& path) {
  ABSL_ASSIGN_OR_RETURN(const nlohmann::json document, ReadJsonObject(path));
  return BuildPipeline(Field::InFile(document, path.string()));
}

absl::StatusOr<Pipeline> ReadSentencePiecePipeline(const std::filesystem::path& folder) {
  ABSL_ASSIGN_OR_RETURN(ConfiguredSentencePiece configured, ReadConfiguredSentencePiece(folder));
  const SentencePiece& model = configured.model;
  Pipeline pipeline{.model = model,
                    .post_processor = PostProcessor(configured.prefix, configured.suffix),
                    .decoder = Decoder::ForSentencePiece(/*strips_space=*/model.adds_prefix())};
  for (TokenId id = 0; id < model.size(); ++id) {
    SetToken(id, model.Spelling(id), model.IsSpecial(id), pipeline);
  }
  for (AddedToken& token : configured.added_tokens) {
    token.normalized = false;  // The library normalizes only what lies between them.
    AddToken(std::move(token), pipeline);
  }
  return pipeline;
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
  return BuildPipeline(Field::InFile(document, "bytes")).value();
}

}  // namespace nybble
