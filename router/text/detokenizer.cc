#include "router/text/detokenizer.h"

#include <cstdint>
#include <string_view>
#include <utility>

namespace nybble {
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

// Appends to `text` what `byte` completes. Each broken character and each stray byte gives one
// U+FFFD, as Unicode recommends.
void Decode(char byte, std::string& held, std::string& text) {
  if (!held.empty() && !Continues(held, byte)) {
    text.append(kReplacement);
    held.clear();
  }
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
  for (const char byte : tail) Decode(byte, held_, ignored);
  only_context_held_ = !held_.empty();
}

std::string Detokenizer::Push(TokenId id) {
  std::string text;
  for (const char byte : VisibleBytes(*tokenizer_, id)) {
    if (std::exchange(only_context_held_, false) && !Continues(held_, byte)) held_.clear();
    Decode(byte, held_, text);
  }
  return text;
}

std::string Detokenizer::Flush() {
  const bool unfinished = !held_.empty() && !only_context_held_;
  held_.clear();
  only_context_held_ = false;
  return std::string(unfinished ? kReplacement : "");
}

std::string TokenText(const Tokenizer& tokenizer, TokenId id) {
  std::string held;
  std::string text;
  for (const char byte : tokenizer.TokenBytes(id)) Decode(byte, held, text);
  if (!held.empty()) text.append(kReplacement);
  return text;
}

}  // namespace nybble
