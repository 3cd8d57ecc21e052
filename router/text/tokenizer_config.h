// Reads the files in which transformers keeps what a tokenizer.model does not say.
#ifndef NYBBLE_ROUTER_TEXT_TOKENIZER_CONFIG_H_
#define NYBBLE_ROUTER_TEXT_TOKENIZER_CONFIG_H_

#include <filesystem>
#include <vector>

#include "absl/status/statusor.h"
#include "common/step.h"
#include "router/text/added_tokens.h"
#include "router/text/sentence_piece.h"

namespace nybble {

struct ConfiguredSentencePiece {
  SentencePiece model;
  std::vector<AddedToken> added_tokens;
  std::vector<TokenId> prefix;  // BOS, if a text gets one.
  std::vector<TokenId> suffix;
};

// Reads tokenizer.model with tokenizer_config.json and, unless that lists the added tokens itself,
// the older added_tokens.json and special_tokens_map.json. Only the first must exist.
absl::StatusOr<ConfiguredSentencePiece> ReadConfiguredSentencePiece(
    const std::filesystem::path& folder);

}  // namespace nybble

#endif  // NYBBLE_ROUTER_TEXT_TOKENIZER_CONFIG_H_
