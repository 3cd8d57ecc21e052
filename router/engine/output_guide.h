// Holds a sequence to its request's grammar and reasoning budget.

#ifndef NYBBLE_ROUTER_ENGINE_OUTPUT_GUIDE_H_
#define NYBBLE_ROUTER_ENGINE_OUTPUT_GUIDE_H_

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "router/engine/reasoning_meter.h"
#include "router/scheduler/token_guide.h"
#include "router/text/grammar/compiler.h"
#include "router/text/grammar/constraint.h"
#include "router/text/tokenizer/tokenizer.h"

namespace nybble::engine {

// What the guides of all requests need to know of the model's tokens.
struct GuideVocabulary {
  // `size` is the model's. `tokenizer` must outlive every guide.
  GuideVocabulary(const text::Tokenizer& tokenizer, int size);

  const text::Tokenizer& tokenizer;
  int size;
  std::vector<TokenId> special_ids;
};

// A compiled grammar knows only text, and so serves every request with its format. This adds what
// is the request's own: its stop tokens, its markers and its budget.
class OutputGuide final : public scheduler::TokenGuide {
 public:
  // `compiled` is null if the grammar has no format.
  OutputGuide(const grammar::Grammar& grammar, const grammar::CompiledGrammar* compiled,
              std::vector<TokenId> stop_tokens, const GuideVocabulary& vocabulary);
  OutputGuide(const OutputGuide&) = delete;
  OutputGuide& operator=(const OutputGuide&) = delete;

  void Ask(std::span<const TokenId> output, std::span<const TokenId> drafts) override;
  absl::StatusOr<std::vector<TokenMask>> Await() override;

 private:
  TokenMask MaskOf(grammar::Matcher::Next next) const;

  const text::Tokenizer& tokenizer_;
  const int vocab_size_;
  const std::vector<TokenId> stop_tokens_;
  std::vector<TokenId> barred_;  // The special tokens that are not markers.
  std::optional<grammar::Matcher> matcher_;

  const std::optional<grammar::ReasoningBudget> budget_;
  std::optional<ReasoningMeter> meter_;
  size_t metered_tokens_ = 0;
  std::vector<TokenId> forced_;  // For each row that was asked for. Usually kNoToken.
};

}  // namespace nybble::engine

#endif  // NYBBLE_ROUTER_ENGINE_OUTPUT_GUIDE_H_
