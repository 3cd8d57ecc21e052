// Turns a request's tokens into text, and decides where it ends.
#ifndef NYBBLE_ROUTER_ENGINE_OUTPUT_DECODER_H_
#define NYBBLE_ROUTER_ENGINE_OUTPUT_DECODER_H_

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/token_id.h"
#include "common/protocol/scored_token.h"
#include "router/engine/events.h"
#include "router/engine/reply_splitter.h"
#include "router/engine/request.h"
#include "router/engine/stop_matcher.h"
#include "router/text/tokenizer/detokenizer.h"
#include "router/text/tokenizer/tokenizer.h"

namespace nybble::engine {

class OutputDecoder {
 public:
  // `tokenizer` must outlive this object.
  OutputDecoder(const text::Tokenizer& tokenizer, const ValidRequest& request);

  void AddCachedTokens(int count) { summary_.cached_tokens += count; }

  // The next prompt token, starting at the second.
  void PushPromptToken(ScoredToken token);

  // The next generated token. An event with a summary is the last.
  TokenEvent Push(ScoredToken token);

 private:
  // Takes a chat's reasoning and calls out of what a token adds, which leaves the answer's text.
  std::string Split(std::string decoded, std::string_view name, bool is_stop_token, bool is_last,
                    TokenEvent& event);
  FinishReason ReasonAtStopToken() const;

  // Appends to `released` what of `text` is safe to send. Returns whether a stop string matched.
  bool MatchStop(std::string_view text, std::string& released);
  bool Settle(const StopMatcher::Result& result, std::string& released);
  bool LooksForStops() const { return summary_.generated_tokens > min_new_tokens_; }
  // Appends what comes out of the stop matcher, less the hidden parts.
  void Release(std::string_view text, std::string& released);

  const text::Tokenizer* tokenizer_;
  text::Detokenizer detokenizer_;
  std::optional<ReplySplitter> splitter_;
  StopMatcher stop_matcher_;  // It sees only the answer's text.
  std::vector<TokenId> stop_token_ids_;
  int min_new_tokens_;
  int max_new_tokens_;
  bool include_stop_sequence_;
  bool skip_special_tokens_;

  // A skipped special token goes through the stop matcher if a stop string spells it. These are
  // the places of such names that are still in there, among all the bytes that it has been fed.
  std::vector<text::ByteSpan> hidden_;
  size_t fed_bytes_ = 0;
  size_t released_bytes_ = 0;

  GenerationSummary summary_;  // So far.
  std::unique_ptr<PromptEcho> echo_;
  int scored_prompt_tokens_ = 0;
};

// Consecutive tokens, each with the characters that it completes.
std::vector<TextToken> DescribeTokens(const text::Tokenizer& tokenizer,
                                      std::span<const TokenId> ids);

// A token that was not chosen, and so has no neighbours.
TextToken DescribeAlternative(const text::Tokenizer& tokenizer, TokenLogprob token);

}  // namespace nybble::engine

#endif  // NYBBLE_ROUTER_ENGINE_OUTPUT_DECODER_H_
