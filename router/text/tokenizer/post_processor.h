// Frames an encoding with special tokens, such as BOS, and trims its spans.
#ifndef NYBBLE_ROUTER_TEXT_TOKENIZER_POST_PROCESSOR_H_
#define NYBBLE_ROUTER_TEXT_TOKENIZER_POST_PROCESSOR_H_

#include <cstddef>
#include <string_view>
#include <vector>

#include "common/base/json_cursor.h"
#include "common/base/token_id.h"
#include "router/text/tokenizer/encoding.h"

namespace nybble::text {

inline constexpr size_t kMaxTemplateTokens = 1024;

class PostProcessor {
 public:
  static PostProcessor Read(const JsonCursor& field, int vocab_size);

  // What goes before and after a text.
  std::vector<TokenId>& prefix() { return prefix_; }
  std::vector<TokenId>& suffix() { return suffix_; }
  const std::vector<TokenId>& prefix() const { return prefix_; }
  const std::vector<TokenId>& suffix() const { return suffix_; }

  void AddSpecialTokens(Encoding& encoding, bool with_spans) const;

  // Takes the spaces at the ends of a token out of its span in `input`, if the file asks for that.
  ByteSpan Trim(std::string_view input, ByteSpan span, std::string_view spelling,
                bool is_first) const;

 private:
  void ReadByteLevel(const JsonCursor& stage);
  void ReadTemplate(const JsonCursor& stage, int vocab_size);

  std::vector<TokenId> prefix_;
  std::vector<TokenId> suffix_;
  bool trim_spans_ = false;
  bool add_prefix_space_ = false;  // The first token's one space may not be the input's.
};

}  // namespace nybble::text

#endif  // NYBBLE_ROUTER_TEXT_TOKENIZER_POST_PROCESSOR_H_
