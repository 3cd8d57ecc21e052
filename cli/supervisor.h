// Runs a router and its shards as one group: all of them, or none.
#ifndef NYBBLE_CLI_SUPERVISOR_H_
#define NYBBLE_CLI_SUPERVISOR_H_

#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "cli/child_process.h"

namespace nybble {

struct GroupSpec {
  ChildSpec router;
  std::vector<ChildSpec> shards;
  // After a failure: for the router to answer its clients, and for the cause to show itself.
  absl::Duration failure_grace = absl::Seconds(1);
  absl::Duration stop_timeout = absl::Seconds(10);  // From SIGTERM to SIGKILL.
};

// Sleeps until SIGINT, SIGTERM or SIGHUP, which gives OK, or until a process ends, which gives the
// first cause of the failure. Then it stops the router, and after it the shards. An error that is
// UNAVAILABLE, ABORTED or CANCELLED counts as the echo of another process's end. The calling
// process must have no other thread.
absl::Status Supervise(const GroupSpec& spec);

}  // namespace nybble

#endif  // NYBBLE_CLI_SUPERVISOR_H_
