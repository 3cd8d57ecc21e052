// Follows one sequence through a compiled grammar.

#ifndef NYBBLE_ROUTER_TEXT_GRAMMAR_MATCHER_H_
#define NYBBLE_ROUTER_TEXT_GRAMMAR_MATCHER_H_

#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/base/token_id.h"
#include "common/protocol/token_mask.h"
#include "router/text/grammar/channel.h"

namespace nybble::grammar {

// The work is done by a process of its own, between Ask and Await, so many matchers can work at
// once.
class Matcher {
 public:
  struct Next {
    TokenMask tokens;          // Whose text may follow, special tokens included.
    bool is_complete = false;  // The text may also end here.
  };

  Matcher(Channel channel, int vocab_size)
      : channel_(std::move(channel)), vocab_size_(vocab_size) {}

  // `output` is all that the sequence has generated, and so continues that of the last call.
  void Ask(std::span<const TokenId> output, std::span<const TokenId> drafts);

  // What may follow the output, and then each draft, as far as the drafts are allowed. After an
  // error, every later call fails too.
  absl::StatusOr<std::vector<Next>> Await();

 private:
  Channel channel_;
  int vocab_size_;
  size_t sent_tokens_ = 0;
  absl::Time deadline_;
};

}  // namespace nybble::grammar

#endif  // NYBBLE_ROUTER_TEXT_GRAMMAR_MATCHER_H_
