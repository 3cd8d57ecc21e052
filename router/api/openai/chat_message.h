// Writes the assistant's message of a chat completion, whole or in deltas.

#ifndef NYBBLE_ROUTER_API_OPENAI_CHAT_MESSAGE_H_
#define NYBBLE_ROUTER_API_OPENAI_CHAT_MESSAGE_H_

#include "common/base/json_writer.h"
#include "router/engine/events.h"

namespace nybble::openai {

void WriteMessage(const engine::GenerationSummary& answer, bool shows_reasoning, JsonWriter& json);
void WriteDelta(const engine::TokenEvent& event, bool shows_reasoning, JsonWriter& json);

}  // namespace nybble::openai

#endif  // NYBBLE_ROUTER_API_OPENAI_CHAT_MESSAGE_H_
