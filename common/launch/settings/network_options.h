// The flags that set up a server's ports.

#ifndef NYBBLE_COMMON_LAUNCH_SETTINGS_NETWORK_OPTIONS_H_
#define NYBBLE_COMMON_LAUNCH_SETTINGS_NETWORK_OPTIONS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/launch/settings/named_key.h"

namespace nybble::launch {

struct HttpOptions {
  int port = 3000;                            // 0 takes any free port.
  int64_t payload_limit = int64_t{16} << 20;  // Bytes of a request's body.
  std::vector<std::string> cors_origins;      // "*" allows all.
};

// The paths of two PEM files. Both are empty, or neither.
struct TlsOptions {
  std::string cert_file;
  std::string key_file;

  bool is_set() const { return !cert_file.empty(); }
};

// The router's ports.
struct PortOptions {
  std::string hostname;
  int grpc_port = 0;  // 0 takes any free port.
  HttpOptions http;
  std::optional<int> monitoring_port;
  TlsOptions tls;
  std::vector<NamedKey> api_keys;  // Without any, everyone is let in.
  int max_connections = 1;         // On each port.
  int shard_count = 1;             // The links to the shards need file descriptors too.
};

}  // namespace nybble::launch

#endif  // NYBBLE_COMMON_LAUNCH_SETTINGS_NETWORK_OPTIONS_H_
