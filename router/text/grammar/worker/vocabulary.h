// A model's tokens as XGrammar sees them.

#ifndef NYBBLE_ROUTER_TEXT_GRAMMAR_WORKER_VOCABULARY_H_
#define NYBBLE_ROUTER_TEXT_GRAMMAR_WORKER_VOCABULARY_H_

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "common/base/token_id.h"
#include "xgrammar/tokenizer_info.h"

namespace nybble::grammar {

// XGrammar takes overlong forms and surrogates for characters. Each would reach the client as
// several U+FFFD, and so break a length or a pattern. They show in a character's first two bytes,
// so a token that has such a pair is never allowed, and nor is one that would make it with the
// token before.
class Vocabulary {
 public:
  // `bytes` holds the tokens one after another.
  Vocabulary(std::span<const uint32_t> sizes, std::string_view bytes);

  const xgrammar::TokenizerInfo& info() const { return info_; }

  void RemoveIllFormed(TokenId previous, std::span<uint32_t> mask) const;

 private:
  xgrammar::TokenizerInfo info_;
  std::vector<TokenId> continuing_;  // Those that begin within a character.
};

}  // namespace nybble::grammar

#endif  // NYBBLE_ROUTER_TEXT_GRAMMAR_WORKER_VOCABULARY_H_
