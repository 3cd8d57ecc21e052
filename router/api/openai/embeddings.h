// Reads the body of OpenAI's /v1/embeddings, and writes its answer.

#ifndef NYBBLE_ROUTER_API_OPENAI_EMBEDDINGS_H_
#define NYBBLE_ROUTER_API_OPENAI_EMBEDDINGS_H_

#include <string_view>

#include "common/base/json_cursor.h"
#include "common/base/json_writer.h"
#include "router/engine/embedding.h"
#include "router/engine/server_info.h"

namespace nybble::openai {

struct EmbeddingCall {
  engine::EmbedRequest request;
  bool base64 = false;  // Each vector is the Base64 of its little-endian floats.
};

// Errors are recorded in `body`.
EmbeddingCall ReadEmbeddingCall(const JsonCursor& body, const engine::ServerInfo& info);

void WriteEmbeddings(const engine::Embeddings& embeddings, bool base64, std::string_view model_id,
                     JsonWriter& json);

}  // namespace nybble::openai

#endif  // NYBBLE_ROUTER_API_OPENAI_EMBEDDINGS_H_
