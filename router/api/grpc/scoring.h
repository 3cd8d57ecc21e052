// The call Score. Each text to score is the prompt of a sequence that echoes it with its
// log-probabilities, and whose one generated token is ignored.

#ifndef NYBBLE_ROUTER_API_GRPC_SCORING_H_
#define NYBBLE_ROUTER_API_GRPC_SCORING_H_

#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "nybble/v1/generation.pb.h"
#include "router/engine/generation.h"
#include "router/engine/request.h"
#include "router/engine/request_limits.h"
#include "router/text/tokenizer/tokenizer.h"

namespace nybble::grpc_api {

// One request for each continuation of `prompt`, which is that of `message`, or else for itself.
absl::StatusOr<std::vector<engine::RawRequest>> MakeScoringRequests(
    const engine::Prompt& prompt, const v1::ScoreRequest& message,
    const engine::RequestLimits& limits);

// Each score starts where its sequence's tokens part from `context`: those of the prompt alone, or
// none if the prompt itself is scored. Refuses a continuation that leaves nothing to score.
absl::Status WriteScores(std::vector<engine::ChoiceEvents> sequences,
                         std::span<const TokenId> context, bool with_alternatives,
                         const text::Tokenizer& tokenizer, v1::ScoreResponse& message);

}  // namespace nybble::grpc_api

#endif  // NYBBLE_ROUTER_API_GRPC_SCORING_H_
