// Turns protobuf messages into the SDK's types.

#ifndef NYBBLE_SDK_CPP_SRC_RESPONSES_H_
#define NYBBLE_SDK_CPP_SRC_RESPONSES_H_

#include <string>
#include <vector>

#include "nybble/types.h"
#include "nybble/v1/generation.pb.h"

namespace nybble {
inline namespace sdk {

Response FromMessage(const v1::GenerateResponse& message);
Chunk FromMessage(const v1::GenerateStreamResponse& message);
std::vector<TextScore> FromMessage(const v1::ScoreResponse& message);
Embeddings FromMessage(const v1::EmbedResponse& message);
Tokenization FromMessage(const v1::TokenizeResponse& message);
std::string FromMessage(const v1::DetokenizeResponse& message);
Info FromMessage(const v1::InfoResponse& message);

}  // namespace sdk
}  // namespace nybble

#endif  // NYBBLE_SDK_CPP_SRC_RESPONSES_H_
