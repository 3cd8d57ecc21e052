// A request for embeddings, as any transport receives it, and its result.

#ifndef NYBBLE_ROUTER_ENGINE_EMBEDDING_H_
#define NYBBLE_ROUTER_ENGINE_EMBEDDING_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "common/base/token_id.h"

namespace nybble::engine {

inline constexpr size_t kMaxEmbeddingInputs = 2048;  // As OpenAI takes.
// Inputs times dimensions. Written as JSON, these take about 100 MB.
inline constexpr int64_t kMaxEmbeddingNumbers = int64_t{1} << 23;

// Ids are run as they are: nothing is added to them.
using EmbeddingInput = std::variant<std::string, std::vector<TokenId>>;

// Unchecked.
struct EmbedRequest {
  std::vector<EmbeddingInput> inputs;
  // Keeps only the first dimensions, before any normalizing. Default: all.
  std::optional<int> dimensions;
  // Keeps this many tokens of each input: its first ones, and the special ones that close a text.
  // kTruncateToFit keeps as many as the server takes. Default: a longer input is refused.
  std::optional<int> truncate;
  static constexpr int kTruncateToFit = -1;
  bool add_special_tokens = true;  // To texts.

  // These three scope the prefix cache, as those of a RawRequest do.
  std::string cache_salt;
  std::string user;
  std::string authorization;

  std::string adapter_id;

  // How the client spells two of the fields, for errors.
  std::string_view inputs_field = "inputs";
  std::string_view truncate_field = "truncate";
};

struct Embeddings {
  std::vector<std::vector<float>> vectors;  // [inputs][dimensions]
  int64_t prompt_tokens = 0;                // Over all inputs.
  int64_t cached_tokens = 0;                // Of those, the ones found in the prefix cache.
};

}  // namespace nybble::engine

#endif  // NYBBLE_ROUTER_ENGINE_EMBEDDING_H_
