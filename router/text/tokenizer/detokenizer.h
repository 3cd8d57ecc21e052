// Turns a stream of token ids into a stream of valid UTF-8.
#ifndef NYBBLE_ROUTER_TEXT_TOKENIZER_DETOKENIZER_H_
#define NYBBLE_ROUTER_TEXT_TOKENIZER_DETOKENIZER_H_

#include <span>
#include <string>

#include "common/base/token_id.h"
#include "router/text/tokenizer/tokenizer.h"

namespace nybble::text {

// Invalid bytes become U+FFFD: one for each broken character or, with byte fallback, for each of
// its bytes. Special tokens and ids outside the vocabulary decode to nothing.
class Detokenizer {
 public:
  // Output is decoded as the continuation of `context`, the prompt: it keeps its leading space and
  // completes a character that the prompt left unfinished. `tokenizer` must outlive this object.
  Detokenizer(const Tokenizer& tokenizer, std::span<const TokenId> context);

  // Returns the text that `id` completes, and holds the bytes of an unfinished character.
  std::string Push(TokenId id);

  // Ends the stream: a character that the output left unfinished becomes U+FFFD.
  std::string Flush();

 private:
  const Tokenizer* tokenizer_;
  bool opens_text_ =
      true;           // No token so far, in the context or the output, has stood for any text.
  std::string held_;  // The start of a character, at most 3 bytes.
  bool only_context_held_ = false;  // Broken, such a character is no part of the output.
};

// A whole text at once, in which special tokens can be spelled out.
std::string DecodeText(const Tokenizer& tokenizer, std::span<const TokenId> ids,
                       bool skip_special_tokens);

// One token alone as valid UTF-8, for display. Special tokens are spelled out.
std::string TokenText(const Tokenizer& tokenizer, TokenId id);

}  // namespace nybble::text

#endif  // NYBBLE_ROUTER_TEXT_TOKENIZER_DETOKENIZER_H_
