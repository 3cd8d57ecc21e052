#include "router/text/grammar/worker/vocabulary.h"

#include <algorithm>
#include <optional>
#include <string>

#include "common/protocol/token_mask.h"
#include "router/text/tokenizer/unicode.h"

namespace nybble::grammar {
namespace {

bool IsIllFormed(uint8_t first, uint8_t second) {
  return (first == 0xE0 && second < 0xA0) || (first == 0xED && second > 0x9F) ||
         (first == 0xF0 && second < 0x90) || (first == 0xF4 && second > 0x8F);
}

bool IsNeverInUtf8(uint8_t byte) { return byte == 0xC0 || byte == 0xC1 || byte > 0xF4; }

// XGrammar never allows an empty token.
std::vector<std::string> UsableTokens(std::span<const uint32_t> sizes, std::string_view bytes) {
  std::vector<std::string> tokens;
  for (const uint32_t size : sizes) {
    const std::string_view token = bytes.substr(0, size);
    bytes.remove_prefix(token.size());
    const bool is_usable = std::ranges::none_of(token, IsNeverInUtf8) &&
                           std::ranges::adjacent_find(token, IsIllFormed) == token.end();
    tokens.emplace_back(is_usable ? token : "");
  }
  return tokens;
}

}  // namespace

// XGrammar is told of no stop tokens, since each request has its own.
Vocabulary::Vocabulary(std::span<const uint32_t> sizes, std::string_view bytes)
    : info_(UsableTokens(sizes, bytes), xgrammar::VocabType::RAW, std::nullopt,
            std::vector<int32_t>()) {
  for (const auto& [id, token] : info_.GetSortedDecodedVocab()) {
    if (text::IsContinuationByte(token.front())) continuing_.push_back(id);
  }
}

void Vocabulary::RemoveIllFormed(TokenId previous, std::span<uint32_t> mask) const {
  if (previous == kNoToken) return;
  const std::vector<std::string>& tokens = info_.GetDecodedVocab();
  for (const TokenId id : continuing_) {
    if (IsIllFormed(tokens[previous].back(), tokens[id].front())) SetAllowed(mask, id, false);
  }
}

}  // namespace nybble::grammar
