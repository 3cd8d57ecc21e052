// Checks a request for embeddings, and turns its inputs into sequences for the scheduler.

#ifndef NYBBLE_ROUTER_ENGINE_EMBEDDING_INPUTS_H_
#define NYBBLE_ROUTER_ENGINE_EMBEDDING_INPUTS_H_

#include <cstddef>
#include <functional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "router/engine/embedding.h"
#include "router/engine/request_limits.h"
#include "router/scheduler/sequence_request.h"
#include "router/text/tokenizer/tokenizer.h"

namespace nybble::engine {

// The checks that need no tokenizing. `limits.pooling` is set if they pass.
absl::Status PrecheckEmbedding(const EmbedRequest& request, const RequestLimits& limits);

// Of its texts and ids together. Tokenizing takes time in proportion to it.
size_t InputBytes(const EmbedRequest& request);

// One sequence for each input of a prechecked request, without its listener.
absl::StatusOr<std::vector<scheduler::SequenceRequest>> MakeEmbeddingSequences(
    EmbedRequest request, const RequestLimits& limits, const text::Tokenizer& tokenizer,
    const std::function<bool()>& abandoned);

}  // namespace nybble::engine

#endif  // NYBBLE_ROUTER_ENGINE_EMBEDDING_INPUTS_H_
