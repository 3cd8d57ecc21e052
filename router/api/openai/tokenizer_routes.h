// The routes with which vLLM lends its tokenizer to clients of OpenAI's routes, such as
// lm-evaluation-harness: /tokenize, /detokenize and /tokenizer_info.

#ifndef NYBBLE_ROUTER_API_OPENAI_TOKENIZER_ROUTES_H_
#define NYBBLE_ROUTER_API_OPENAI_TOKENIZER_ROUTES_H_

#include "common/base/json_cursor.h"
#include "common/base/json_writer.h"
#include "router/api/http/served_model.h"
#include "router/engine/events.h"
#include "router/engine/request.h"

namespace nybble::openai {

// Whether a body for /tokenize is vLLM's, with `prompt` or `messages`, and not TGI's.
bool IsVllmTokenizeCall(const JsonCursor& body);

// Errors are recorded in `body`.
engine::TokenizeRequest ReadVllmTokenizeCall(const JsonCursor& body);

void WriteVllmTokenized(const engine::Tokenized& result, bool with_texts, int max_total_tokens,
                        JsonWriter& json);
void WriteTokenizerInfo(const http_api::ServedModel& model, JsonWriter& json);

}  // namespace nybble::openai

#endif  // NYBBLE_ROUTER_API_OPENAI_TOKENIZER_ROUTES_H_
