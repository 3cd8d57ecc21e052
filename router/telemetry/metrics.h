// Prometheus metrics. docs/operations.md lists them.
#ifndef NYBBLE_ROUTER_TELEMETRY_METRICS_H_
#define NYBBLE_ROUTER_TELEMETRY_METRICS_H_

#include <memory>
#include <span>
#include <string>

#include "common/launch/settings/named_key.h"
#include "router/engine/request_record.h"
#include "router/scheduler/sequence_request.h"

namespace nybble::telemetry {

// Thread-safe. No label comes from a request.
class Metrics : public engine::RequestObserver {
 public:
  // Each of the API keys' names gets counters of its own.
  static std::unique_ptr<Metrics> Create(int max_total_tokens,
                                         std::span<const launch::NamedKey> api_keys = {});

  virtual void OnStep(const scheduler::StepReport& step) = 0;

  // In Prometheus's text format.
  virtual std::string Scrape(const scheduler::SchedulerLoad& load, bool ready) = 0;
};

}  // namespace nybble::telemetry

#endif  // NYBBLE_ROUTER_TELEMETRY_METRICS_H_
