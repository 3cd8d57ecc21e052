// Translates between the public protobuf messages and the API's types.
#ifndef NYBBLE_ROUTER_GRPC_MESSAGES_H_
#define NYBBLE_ROUTER_GRPC_MESSAGES_H_

#include <vector>

#include "nybble/v1/generation.pb.h"
#include "router/api/events.h"
#include "router/api/request.h"
#include "router/api/server_info.h"
#include "router/scheduler/sequence_request.h"
#include "router/text/tokenizer.h"

namespace nybble {

RawRequest ReadRequest(const v1::GenerateRequest& message);
TokenizeRequest ReadRequest(const v1::TokenizeRequest& message);

// Adds one token to a unary response. The last event completes it.
void AppendEvent(TokenEvent event, const Tokenizer& tokenizer, v1::GenerateResponse& message);

void WriteEvent(TokenEvent event, const Tokenizer& tokenizer, v1::GenerateStreamResponse& message);

void WriteTokens(std::vector<TextToken> tokens, v1::TokenizeResponse& message);
void WriteInfo(const ServerInfo& info, const SchedulerLoad& load, v1::InfoResponse& message);

}  // namespace nybble

#endif  // NYBBLE_ROUTER_GRPC_MESSAGES_H_
