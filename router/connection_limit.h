// Shares the process's file descriptors among the ports.
#ifndef NYBBLE_ROUTER_CONNECTION_LIMIT_H_
#define NYBBLE_ROUTER_CONNECTION_LIMIT_H_

#include "common/options.h"

namespace nybble {

// For each port: --max-connections, or less if that many on every port would leave the router no
// descriptors for its shards and files.
int ConnectionLimit(const ServeOptions& options);

}  // namespace nybble

#endif  // NYBBLE_ROUTER_CONNECTION_LIMIT_H_
