// The result of tokenizing a text.
#ifndef NYBBLE_ROUTER_TEXT_ENCODING_H_
#define NYBBLE_ROUTER_TEXT_ENCODING_H_

#include <cstddef>
#include <vector>

#include "common/step.h"

namespace nybble {

// Bytes [start, stop) of a text.
struct ByteSpan {
  size_t start = 0;
  size_t stop = 0;

  bool operator==(const ByteSpan&) const = default;
};

// A span covers whole characters of the input, so tokens that share a character overlap. Tokens
// that the post-processor adds, such as BOS, have the span {0, 0}.
struct Encoding {
  std::vector<TokenId> ids;
  std::vector<ByteSpan> spans;  // One per id if asked for, otherwise empty.
};

struct EncodeOptions {
  bool add_special_tokens = true;  // Those of the post-processor. Any in the text always count.
  bool with_spans = false;
};

}  // namespace nybble

#endif  // NYBBLE_ROUTER_TEXT_ENCODING_H_
