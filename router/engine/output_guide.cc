#include "router/engine/output_guide.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/status/status_macros.h"

namespace nybble::engine {

GuideVocabulary::GuideVocabulary(const text::Tokenizer& tokenizer, int size)
    : tokenizer(tokenizer), size(size) {
  for (TokenId id = 0; id < size; ++id) {
    if (tokenizer.IsSpecial(id)) special_ids.push_back(id);
  }
}

OutputGuide::OutputGuide(const grammar::Grammar& grammar, const grammar::CompiledGrammar* compiled,
                         std::vector<TokenId> stop_tokens, const GuideVocabulary& vocabulary)
    : tokenizer_(vocabulary.tokenizer),
      vocab_size_(vocabulary.size),
      stop_tokens_(std::move(stop_tokens)),
      budget_(grammar.budget) {
  if (budget_) meter_.emplace(*budget_);
  if (compiled == nullptr) return;
  matcher_ = compiled->NewMatcher();
  for (const TokenId id : vocabulary.special_ids) {
    if (std::ranges::count(grammar.markers, id) == 0) barred_.push_back(id);
  }
}

void OutputGuide::Ask(std::span<const TokenId> output, std::span<const TokenId> drafts) {
  if (matcher_) matcher_->Ask(output, drafts);
  forced_.assign(1 + drafts.size(), kNoToken);
  if (!meter_) return;
  for (const TokenId id : output.subspan(std::exchange(metered_tokens_, output.size())))
    meter_->Push(id, tokenizer_.TokenBytes(id));
  ReasoningMeter ahead = *meter_;
  for (size_t row = 0; row < forced_.size(); ++row) {
    if (row > 0) ahead.Push(drafts[row - 1], tokenizer_.TokenBytes(drafts[row - 1]));
    if (ahead.forced() < vocab_size_) forced_[row] = ahead.forced();
  }
}

absl::StatusOr<std::vector<TokenMask>> OutputGuide::Await() {
  std::vector<TokenMask> masks(matcher_ ? 0 : forced_.size());
  if (matcher_) {
    ABSL_ASSIGN_OR_RETURN(std::vector<grammar::Matcher::Next> rows, matcher_->Await());
    // A dead end after a draft is an error only if that token is sampled, and so in the next call.
    for (grammar::Matcher::Next& next : rows) {
      TokenMask mask = MaskOf(std::move(next));
      if (std::ranges::all_of(mask, [](uint32_t word) { return word == 0; })) break;
      masks.push_back(std::move(mask));
    }
    if (masks.empty()) {
      return absl::InvalidArgumentError(
          "The request's grammar has come to a place where it allows none of the model's tokens");
    }
  }
  for (size_t row = 0; row < masks.size(); ++row) {
    const TokenId forced = forced_[row];
    if (forced == kNoToken || (matcher_ && !IsAllowed(masks[row].data(), forced))) continue;
    masks[row].assign(MaskWords(vocab_size_), 0);
    SetAllowed(masks[row], forced, true);
  }
  return masks;
}

TokenMask OutputGuide::MaskOf(grammar::Matcher::Next next) const {
  TokenMask& mask = next.tokens;
  for (TokenId id = vocab_size_; id % kMaskWordBits != 0; ++id) SetAllowed(mask, id, false);
  for (const TokenId id : barred_) SetAllowed(mask, id, false);
  for (const TokenId id : stop_tokens_) SetAllowed(mask, id, next.is_complete);
  return std::move(mask);
}

}  // namespace nybble::engine
