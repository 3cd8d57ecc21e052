// What a server runs, as fixed at start-up.
#ifndef NYBBLE_ROUTER_ENGINE_SERVER_INFO_H_
#define NYBBLE_ROUTER_ENGINE_SERVER_INFO_H_

#include <string>
#include <vector>

#include "common/protocol/capacity.h"
#include "common/protocol/shard_description.h"
#include "router/engine/validation.h"

namespace nybble::engine {

struct ServerInfo {
  std::string version;
  std::string model_id;
  std::string model_commit;
  std::string model_type;
  bool has_chat_template = false;
  std::string tool_format;  // As its flag spells it. Empty if the model cannot call tools.

  // For /tokenizer_info.
  std::string chat_template;  // Its source. Empty if there is none.
  std::string pad_token;      // Empty if there is none.

  RequestLimits limits;
  int max_concurrent_requests = 0;
  int max_batch_prefill_tokens = 0;

  Capacity capacity;
  std::vector<ShardDescription> shards;  // By rank. They agree on the formats.
};

}  // namespace nybble::engine

#endif  // NYBBLE_ROUTER_ENGINE_SERVER_INFO_H_
