// Lets the main thread wait for SIGTERM or SIGINT.
#ifndef NYBBLE_ROUTER_STOP_SIGNAL_H_
#define NYBBLE_ROUTER_STOP_SIGNAL_H_

#include "absl/time/time.h"

namespace nybble {

// From now on, these signals no longer end the process.
void CatchStopSignals();

// Returns whether one has arrived, earlier or within `timeout`.
bool AwaitStopSignal(absl::Duration timeout);

}  // namespace nybble

#endif  // NYBBLE_ROUTER_STOP_SIGNAL_H_
