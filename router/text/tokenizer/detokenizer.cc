#include "router/text/tokenizer/detokenizer.h"

#include <cstdint>
#include <string_view>
#include <utility>

namespace nybble::text {
namespace {

constexpr std::string_view kReplacement = "\xEF\xBF\xBD";
constexpr size_t kMaxUnfinishedBytes = 3;

// The size of the character that `lead` starts, or 0 if it starts none.
size_t CharacterSize(uint8_t lead) {
  if (lead < 0x80) return 1;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  return lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
}

// Whether `byte` can follow the start of a character. Limits on the second byte rule out overlong
// forms, surrogates and codes past U+10FFFF.
bool Continues(std::string_view start, uint8_t byte) {
  const uint8_t lead = start.size() == 1 ? start[0] : 0;
  const uint8_t lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  const uint8_t highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  return byte >= lowest && byte <= highest;
}

// Gives up on the character in `held`, if any. Unicode recommends one U+FFFD for it, and
// SentencePiece gives one for each byte.
void Abandon(const Tokenizer& tokenizer, std::string& held, std::string& text) {
  const size_t count = tokenizer.has_byte_fallback() || held.empty() ? held.size() : 1;
  for (size_t i = 0; i < count; ++i) text.append(kReplacement);
  held.clear();
}

// Appends to `text` what `byte` completes.
void Decode(const Tokenizer& tokenizer, char byte, std::string& held, std::string& text) {
  if (!held.empty() && !Continues(held, byte)) Abandon(tokenizer, held, text);
  held.push_back(byte);
  const size_t size = CharacterSize(held[0]);
  if (held.size() < size) return;
  text.append(size == 0 ? kReplacement : held);
  held.clear();
}

std::string_view VisibleBytes(const Tokenizer& tokenizer, TokenId id) {
  return tokenizer.IsSpecial(id) ? std::string_view() : tokenizer.TokenBytes(id);
}

}  // namespace

Detokenizer::Detokenizer(const Tokenizer& tokenizer, std::span<const TokenId> context)
    : tokenizer_(&tokenizer) {
  std::string tail;
  for (auto id = context.rbegin(); id != context.rend() && tail.size() < kMaxUnfinishedBytes;
       ++id) {
    tail.insert(0, VisibleBytes(tokenizer, *id));
  }
  std::string ignored;
  for (const char byte : tail) Decode(tokenizer, byte, held_, ignored);
  opens_text_ = tail.empty();
  only_context_held_ = !held_.empty();
}

std::string Detokenizer::Push(TokenId id) {
  std::string text;
  std::string_view bytes = VisibleBytes(*tokenizer_, id);
  if (!bytes.empty() && std::exchange(opens_text_, false)) bytes = tokenizer_->OpeningBytes(id);
  for (const char byte : bytes) {
    if (std::exchange(only_context_held_, false) && !Continues(held_, byte)) held_.clear();
    Decode(*tokenizer_, byte, held_, text);
  }
  return text;
}

std::string Detokenizer::Flush() {
  if (std::exchange(only_context_held_, false)) held_.clear();
  std::string text;
  Abandon(*tokenizer_, held_, text);
  return text;
}

std::string DecodeText(const Tokenizer& tokenizer, std::span<const TokenId> ids,
                       bool skip_special_tokens) {
  std::string held;
  std::string text;
  bool opens_text = true;
  for (const TokenId id : ids) {
    if (skip_special_tokens && tokenizer.IsSpecial(id)) continue;
    std::string_view bytes = tokenizer.TokenBytes(id);
    if (!bytes.empty() && std::exchange(opens_text, false)) bytes = tokenizer.OpeningBytes(id);
    for (const char byte : bytes) Decode(tokenizer, byte, held, text);
  }
  Abandon(tokenizer, held, text);
  return text;
}

std::string TokenText(const Tokenizer& tokenizer, TokenId id) {
  std::string held;
  std::string text;
  for (const char byte : tokenizer.TokenBytes(id)) Decode(tokenizer, byte, held, text);
  Abandon(tokenizer, held, text);
  return text;
}

}  // namespace nybble::text
