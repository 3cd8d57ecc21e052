// Gathers a model's first and last tokens from all the files that name them.
#ifndef NYBBLE_ROUTER_MODEL_TOKENS_H_
#define NYBBLE_ROUTER_MODEL_TOKENS_H_

#include <filesystem>
#include <optional>
#include <vector>

#include "common/model_config.h"
#include "common/step.h"
#include "router/chat/chat_template.h"
#include "router/text/tokenizer.h"

namespace nybble {

// Those of the model's configs, and then the `eos_token` of the tokenizer and of the chat template.
// A fine-tune often changes only the latter.
std::vector<TokenId> EndTokenIds(const ModelConfig& config, const Tokenizer& tokenizer,
                                 const ChatTemplate& chat_template);

// The tokenizer's `bos_token`, or else the `bos_token_id` of the configs in `folder`.
std::optional<TokenId> BosTokenId(const ModelConfig& config, const Tokenizer& tokenizer,
                                  const std::filesystem::path& folder);

}  // namespace nybble

#endif  // NYBBLE_ROUTER_MODEL_TOKENS_H_
