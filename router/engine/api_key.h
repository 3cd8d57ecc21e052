// Decides who may call the server.
#ifndef NYBBLE_ROUTER_ENGINE_API_KEY_H_
#define NYBBLE_ROUTER_ENGINE_API_KEY_H_

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/launch/settings/named_key.h"

namespace nybble::engine {

class ApiKeys {
 public:
  // Without keys, everyone is let in.
  explicit ApiKeys(std::span<const launch::NamedKey> keys = {});

  // Takes the value of an Authorization header, and gives the name of its key, for
  // RequestContext::key_name. The time it takes says nothing of any key.
  absl::StatusOr<std::string> Check(std::string_view authorization) const;

 private:
  using Digest = std::array<unsigned char, 32>;  // Of one length, whatever the key's.

  struct Entry {
    std::string name;
    Digest digest;
  };

  static Digest DigestOf(std::string_view key);

  std::vector<Entry> entries_;
};

}  // namespace nybble::engine

#endif  // NYBBLE_ROUTER_ENGINE_API_KEY_H_
