// The router's life once the shards are ready: opening the ports, watching and draining.
#ifndef NYBBLE_ROUTER_SERVING_H_
#define NYBBLE_ROUTER_SERVING_H_

#include "absl/status/status.h"
#include "common/program/server_program.h"
#include "router/api/server_info.h"
#include "router/chat/chat_template.h"
#include "router/shards/shard_group.h"
#include "router/text/tokenizer.h"

namespace nybble {

// Returns OK after a stop signal, or else the failure from which the shards have not recovered.
absl::Status Serve(const ServerContext& context, const ServerInfo& info, const Tokenizer& tokenizer,
                   const ChatTemplate& chat_template, ShardGroup& shards);

}  // namespace nybble

#endif  // NYBBLE_ROUTER_SERVING_H_
