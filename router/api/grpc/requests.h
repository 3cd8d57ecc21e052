// Turns the public protobuf messages into the engine's requests.

#ifndef NYBBLE_ROUTER_API_GRPC_REQUESTS_H_
#define NYBBLE_ROUTER_API_GRPC_REQUESTS_H_

#include "absl/status/statusor.h"
#include "nybble/v1/generation.pb.h"
#include "router/engine/embedding.h"
#include "router/engine/request.h"

namespace nybble::grpc_api {

// These refuse only what the engine's types cannot express. The engine checks the rest.
absl::StatusOr<engine::RawRequest> ReadRequest(const v1::GenerateRequest& message);
absl::StatusOr<engine::TokenizeRequest> ReadRequest(const v1::TokenizeRequest& message);
absl::StatusOr<engine::Prompt> ReadPrompt(const v1::ScoreRequest& message);
engine::EmbedRequest ReadRequest(const v1::EmbedRequest& message);

}  // namespace nybble::grpc_api

#endif  // NYBBLE_ROUTER_API_GRPC_REQUESTS_H_
