// Plants a fact in a text, and asks for it at the end.
#ifndef NYBBLE_CLI_EVAL_RETRIEVAL_H_
#define NYBBLE_CLI_EVAL_RETRIEVAL_H_

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/step.h"
#include "router/text/tokenizer.h"

namespace nybble {

struct RetrievalTask {
  double depth = 0;  // The share of the text that comes before the fact.
  std::vector<TokenId> prompt;
  int answer_tokens = 0;
  std::string secret;

  bool IsAnsweredBy(std::span<const TokenId> answer, const Tokenizer& tokenizer) const;
};

// With its answer, none is longer than `text`, which has more than 128 tokens.
absl::StatusOr<std::vector<RetrievalTask>> MakeRetrievalTasks(std::span<const TokenId> text,
                                                              const Tokenizer& tokenizer);

}  // namespace nybble

#endif  // NYBBLE_CLI_EVAL_RETRIEVAL_H_
