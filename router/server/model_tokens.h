// Gathers the tokens that start and end a text from all the files that name them.
#ifndef NYBBLE_ROUTER_SERVER_MODEL_TOKENS_H_
#define NYBBLE_ROUTER_SERVER_MODEL_TOKENS_H_

#include <optional>
#include <string>
#include <vector>

#include "common/base/token_id.h"
#include "common/model/model_config.h"
#include "common/model/source/model_source.h"
#include "router/text/chat/chat_template.h"
#include "router/text/tokenizer/tokenizer.h"

namespace nybble::router {

// The `eos_token_id` of the model's configs, and then the `eos_token` of the tokenizer and of the
// chat template. A chat fine-tune often changes only `eos_token`.
std::vector<TokenId> EndTokenIds(const ModelConfig& config, const text::Tokenizer& tokenizer,
                                 const chat::ChatTemplate& chat_template);

// The tokenizer's `bos_token`, or else the `bos_token_id` of the model's configs.
std::optional<TokenId> BosTokenId(const ModelConfig& config, const text::Tokenizer& tokenizer,
                                  const source::ModelSource& model);

// The text of the tokenizer's `pad_token`. Empty if its files name none.
std::string PadToken(const source::ModelSource& model);

}  // namespace nybble::router

#endif  // NYBBLE_ROUTER_SERVER_MODEL_TOKENS_H_
