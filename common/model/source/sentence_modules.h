// Interprets the files with which sentence-transformers makes a decoder an embedding model.

#ifndef NYBBLE_COMMON_MODEL_SOURCE_SENTENCE_MODULES_H_
#define NYBBLE_COMMON_MODEL_SOURCE_SENTENCE_MODULES_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/model/pooling.h"
#include "common/model/source/model_source.h"

namespace nybble::source {

// The name of the pooling module's config.json within the model's folder, given what
// Settings::kModules reads. Empty if no module pools, as for a reranker, which then generates.
absl::StatusOr<std::string> PoolingFile(const SourceJson& modules);

// The names of all files that ReadPooling reads, with the one that must exist last. Empty if the
// model does not pool.
absl::StatusOr<std::vector<std::string>> SentenceFiles(const ModelSource& model);

// Nothing if the model does not pool. Refuses by name a module or a setting that would change the
// embeddings and is not implemented.
absl::StatusOr<std::optional<Pooling>> ReadPooling(const ModelSource& model, int hidden_size);

}  // namespace nybble::source

#endif  // NYBBLE_COMMON_MODEL_SOURCE_SENTENCE_MODULES_H_
