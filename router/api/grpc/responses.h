// Turns the engine's results into the public protobuf messages.

#ifndef NYBBLE_ROUTER_API_GRPC_RESPONSES_H_
#define NYBBLE_ROUTER_API_GRPC_RESPONSES_H_

#include <span>
#include <vector>

#include "nybble/v1/generation.pb.h"
#include "router/engine/embedding.h"
#include "router/engine/events.h"
#include "router/engine/generation.h"
#include "router/engine/server_info.h"
#include "router/scheduler/sequence_request.h"
#include "router/text/tokenizer/tokenizer.h"

namespace nybble::grpc_api {

void WriteToken(engine::TextToken token, v1::Token& message);
void WriteAlternatives(std::span<const TokenLogprob> top, const text::Tokenizer& tokenizer,
                       google::protobuf::RepeatedPtrField<v1::Token>& list);

void WriteAnswer(std::vector<engine::ChoiceEvents> choices, const text::Tokenizer& tokenizer,
                 v1::GenerateResponse& message);
void WriteEvent(engine::TokenEvent event, const text::Tokenizer& tokenizer,
                v1::GenerateStreamResponse& message);

void WriteEmbeddings(const engine::Embeddings& embeddings, v1::EmbedResponse& message);
void WriteInfo(const engine::ServerInfo& info, const scheduler::SchedulerLoad& load,
               v1::InfoResponse& message);

}  // namespace nybble::grpc_api

#endif  // NYBBLE_ROUTER_API_GRPC_RESPONSES_H_
