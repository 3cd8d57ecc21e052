// OpenTelemetry traces of requests.
#ifndef NYBBLE_ROUTER_TELEMETRY_TRACING_H_
#define NYBBLE_ROUTER_TELEMETRY_TRACING_H_

#include <memory>
#include <string>

#include "common/options.h"
#include "router/api/request_record.h"

namespace nybble {

// Makes a request's spans when it ends, and exports them in batches on a thread of its own. Spans
// that a slow or absent collector cannot take are dropped.
std::unique_ptr<RequestObserver> CreateTracer(const TelemetryOptions& options,
                                              const std::string& model_id);

}  // namespace nybble

#endif  // NYBBLE_ROUTER_TELEMETRY_TRACING_H_
