// Turns the SDK's types into protobuf messages.

#ifndef NYBBLE_SDK_CPP_SRC_REQUESTS_H_
#define NYBBLE_SDK_CPP_SRC_REQUESTS_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "nybble/types.h"
#include "nybble/v1/generation.pb.h"

namespace nybble {
inline namespace sdk {

// These refuse text that is not UTF-8, of which the server could say only that it cannot parse it.
absl::StatusOr<v1::GenerateRequest> MakeGenerateRequest(const Prompt& prompt,
                                                        const Parameters& parameters);
absl::StatusOr<v1::ScoreRequest> MakeScoreRequest(const Prompt& prompt,
                                                  const std::vector<std::string>& continuations,
                                                  const ScoreParameters& parameters);
absl::StatusOr<v1::EmbedRequest> MakeEmbedRequest(const std::vector<EmbedInput>& inputs,
                                                  const EmbedParameters& parameters);
absl::StatusOr<v1::TokenizeRequest> MakeTokenizeRequest(const Prompt& prompt,
                                                        std::optional<bool> add_special_tokens);
absl::StatusOr<v1::DetokenizeRequest> MakeDetokenizeRequest(const TokenIds& tokens,
                                                            const DetokenizeParameters& parameters);

}  // namespace sdk
}  // namespace nybble

#endif  // NYBBLE_SDK_CPP_SRC_REQUESTS_H_
