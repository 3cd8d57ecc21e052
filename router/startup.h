// Settles a server's limits once the shards have reported theirs, and describes the result.
#ifndef NYBBLE_ROUTER_STARTUP_H_
#define NYBBLE_ROUTER_STARTUP_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/executor.h"
#include "common/model_config.h"
#include "common/options.h"
#include "router/api/server_info.h"
#include "router/api/validation.h"

namespace nybble {

// Fails, naming the values that fit, if the options ask for more than `capacity`.
absl::StatusOr<RequestLimits> SettleLimits(const ServeOptions& options, const ModelConfig& config,
                                           const Capacity& capacity);

// Lines for the log.
std::vector<std::string> StartupReport(const ServerInfo& info);

}  // namespace nybble

#endif  // NYBBLE_ROUTER_STARTUP_H_
