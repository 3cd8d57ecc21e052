#include "router/engine/output_decoder.h"

#include <algorithm>
#include <memory>
#include <utility>

namespace nybble::engine {
namespace {

TextToken Describe(const text::Tokenizer& tokenizer, TokenId id, std::string text) {
  const bool special = tokenizer.IsSpecial(id);
  return {.id = id,
          .text = special ? text::TokenText(tokenizer, id) : std::move(text),
          .special = special};
}

}  // namespace

OutputDecoder::OutputDecoder(const text::Tokenizer& tokenizer, const ValidRequest& request)
    : tokenizer_(&tokenizer),
      detokenizer_(tokenizer, request.prompt),
      stop_matcher_(request.stop),
      stop_token_ids_(request.sampling.stop_token_ids),
      min_new_tokens_(request.sampling.min_new_tokens),
      max_new_tokens_(request.max_new_tokens),
      include_stop_sequence_(request.include_stop_sequence),
      skip_special_tokens_(request.skip_special_tokens) {
  if (request.reply) splitter_.emplace(request.reply);
  summary_.input_length = static_cast<int>(request.prompt.size());
  if (request.sampling.knobs.temperature > 0) summary_.seed = request.sampling.seed;
  if (request.echo) {
    echo_ = std::make_unique<PromptEcho>(DescribeTokens(tokenizer, request.prompt));
    if (request.score_prompt) echo_->top.resize(request.prompt.size());
  } else if (request.score_prompt) {
    summary_.prefill = DescribeTokens(tokenizer, request.prompt);
  }
}

void OutputDecoder::PushPromptToken(ScoredToken token) {
  const int position = ++scored_prompt_tokens_;
  (echo_ ? echo_->tokens : summary_.prefill)[position].logprob = token.logprob;
  if (echo_) echo_->top[position] = std::move(token.top);
}

TokenEvent OutputDecoder::Push(ScoredToken token) {
  TokenEvent event{
      .index = ++summary_.generated_tokens, .top = std::move(token.top), .echo = std::move(echo_)};
  if (event.index == 1) {
    event.input_length = summary_.input_length;
    event.cached_tokens = summary_.cached_tokens;
  }
  const bool is_stop_token = std::ranges::find(stop_token_ids_, token.id) != stop_token_ids_.end();
  const bool is_last = is_stop_token || event.index == max_new_tokens_;

  std::string decoded = is_stop_token ? "" : detokenizer_.Push(token.id);
  const bool is_special = tokenizer_->IsSpecial(token.id);
  const bool is_marker = splitter_ && !is_stop_token && splitter_->IsMarker(token.id);
  const bool shows_name = is_marker || (is_special && !skip_special_tokens_ &&
                                        (!is_stop_token || include_stop_sequence_));
  if (is_last || shows_name) decoded += detokenizer_.Flush();
  const std::string name = is_special ? text::TokenText(*tokenizer_, token.id) : "";
  const std::string text = Split(decoded, shows_name ? name : "", is_stop_token, is_last, event);
  bool matched = MatchStop(text, event.text);
  if (!matched && is_special && !shows_name && !is_stop_token && LooksForStops() &&
      stop_matcher_.Mentions(name)) {
    hidden_.push_back({fed_bytes_, fed_bytes_ + name.size()});
    fed_bytes_ += name.size();
    matched = Settle(stop_matcher_.PushName(name), event.text);
  }
  if (!matched && (is_last || !event.calls.empty())) Release(stop_matcher_.Flush(), event.text);
  summary_.generated_text += event.text;
  if (matched && !event.calls.empty()) {  // They follow the text, and so the stop string.
    event.calls.clear();
    summary_.tool_calls.clear();
  }
  // TGI's clients join the tokens' texts, which must then end with the stop string too.
  if (matched && include_stop_sequence_) {
    decoded.resize(decoded.size() - std::min(decoded.size(), fed_bytes_ - released_bytes_));
  }

  event.token =
      Describe(*tokenizer_, token.id,
               is_stop_token ? text::TokenText(*tokenizer_, token.id) : std::move(decoded));
  event.token.logprob = token.logprob;

  if (is_stop_token) summary_.finish_reason = ReasonAtStopToken();
  if (matched) summary_.finish_reason = FinishReason::kStopSequence;
  if (is_last || matched) event.summary = std::make_unique<GenerationSummary>(std::move(summary_));
  return event;
}

std::string OutputDecoder::Split(std::string decoded, std::string_view name, bool is_stop_token,
                                 bool is_last, TokenEvent& event) {
  if (!is_stop_token) decoded += std::exchange(name, {});
  if (splitter_) decoded = splitter_->Push(decoded, is_last, event, summary_);
  if (!splitter_ || !splitter_->has_calls()) decoded += name;  // No text may follow a call.
  return decoded;
}

FinishReason OutputDecoder::ReasonAtStopToken() const {
  if (splitter_ && splitter_->is_in_call()) return FinishReason::kLength;
  return summary_.tool_calls.empty() ? FinishReason::kEosToken : FinishReason::kToolCalls;
}

bool OutputDecoder::MatchStop(std::string_view text, std::string& released) {
  if (!LooksForStops()) {
    released += text;
    return false;
  }
  fed_bytes_ += text.size();
  return Settle(stop_matcher_.Push(text), released);
}

bool OutputDecoder::Settle(const StopMatcher::Result& result, std::string& released) {
  Release(result.text, released);
  if (result.stop && include_stop_sequence_) Release(*result.stop, released);
  if (result.stop) summary_.stop_sequence = *result.stop;
  return result.stop.has_value();
}

void OutputDecoder::Release(std::string_view text, std::string& released) {
  for (const char byte : text) {
    if (hidden_.empty() || released_bytes_ < hidden_.front().start) released += byte;
    ++released_bytes_;
    if (!hidden_.empty() && released_bytes_ == hidden_.front().stop) hidden_.erase(hidden_.begin());
  }
}

std::vector<TextToken> DescribeTokens(const text::Tokenizer& tokenizer,
                                      std::span<const TokenId> ids) {
  text::Detokenizer detokenizer(tokenizer, {});
  std::vector<TextToken> tokens;
  tokens.reserve(ids.size());
  for (const TokenId id : ids) tokens.push_back(Describe(tokenizer, id, detokenizer.Push(id)));
  return tokens;
}

TextToken DescribeAlternative(const text::Tokenizer& tokenizer, TokenLogprob token) {
  return {.id = token.id,
          .text = text::TokenText(tokenizer, token.id),
          .logprob = token.logprob,
          .special = tokenizer.IsSpecial(token.id)};
}

}  // namespace nybble::engine
