// What `generate`, `chat` and `bench` share: the way to a server.
#ifndef NYBBLE_CLI_CLIENT_REMOTE_H_
#define NYBBLE_CLI_CLIENT_REMOTE_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "common/launch/command_line.h"
#include "nybble/client.h"

namespace nybble::cli {

struct Remote {
  std::string address = kDefaultAddress;
  bool address_is_given = false;
  std::string api_key;  // Of the flag alone.
  bool tls = false;
  std::string root_certificates;

  std::vector<launch::Flag> Flags();

  // It does not retry: a person at a terminal would rather know. Only this reads the variable
  // API_KEY, which holds the key of a Nybble server and must not reach another.
  Client Connect() const;

  // Adds what to do about a call's error.
  absl::Status Explain(const absl::Status& error) const;
};

}  // namespace nybble::cli

#endif  // NYBBLE_CLI_CLIENT_REMOTE_H_
