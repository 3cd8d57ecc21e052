// What the model and the server allow a request.

#ifndef NYBBLE_ROUTER_ENGINE_REQUEST_LIMITS_H_
#define NYBBLE_ROUTER_ENGINE_REQUEST_LIMITS_H_

#include <optional>
#include <string>
#include <vector>

#include "common/base/token_id.h"
#include "common/launch/settings/request_options.h"
#include "common/model/pooling.h"
#include "router/engine/model_defaults.h"

namespace nybble::engine {

struct RequestLimits {
  int vocab_size = 0;
  std::vector<TokenId> eos_token_ids;
  int max_input_tokens = 0;  // Below the total.
  int max_total_tokens = 0;
  launch::RequestOptions options;
  bool bounded_by_cache = false;  // Its size sets `max_total_tokens`.
  bool prefix_caching = true;
  ModelDefaults defaults;
  std::optional<TokenId> bos_token_id;   // What an empty prompt becomes.
  std::vector<std::string> adapter_ids;  // By the adapters' numbers.
  std::optional<Pooling> pooling;        // A model with this makes embeddings, and no text.
};

}  // namespace nybble::engine

#endif  // NYBBLE_ROUTER_ENGINE_REQUEST_LIMITS_H_
