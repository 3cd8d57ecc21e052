// Translates between the SDK's types and the protobuf messages.
#ifndef NYBBLE_SDK_CPP_SRC_MESSAGES_H_
#define NYBBLE_SDK_CPP_SRC_MESSAGES_H_

#include <optional>

#include "absl/status/statusor.h"
#include "nybble/types.h"
#include "nybble/v1/generation.pb.h"

namespace nybble {
inline namespace sdk {

// These refuse text that is not UTF-8, of which the server could say only that it cannot parse it.
absl::StatusOr<v1::GenerateRequest> MakeGenerateRequest(const Prompt& prompt,
                                                        const Parameters& parameters);
absl::StatusOr<v1::TokenizeRequest> MakeTokenizeRequest(const Prompt& prompt,
                                                        std::optional<bool> add_special_tokens);

Response FromMessage(const v1::GenerateResponse& message);
Chunk FromMessage(const v1::GenerateStreamResponse& message);
Tokenization FromMessage(const v1::TokenizeResponse& message);
Info FromMessage(const v1::InfoResponse& message);

}  // namespace sdk
}  // namespace nybble

#endif  // NYBBLE_SDK_CPP_SRC_MESSAGES_H_
