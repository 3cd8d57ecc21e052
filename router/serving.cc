#include "router/serving.h"

#include <iostream>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "common/program/stop_signal.h"
#include "router/api/engine.h"
#include "router/grpc/server.h"
#include "router/http/routes.h"
#include "router/http/server.h"
#include "router/listen_address.h"
#include "router/scheduler/scheduler.h"
#include "router/startup.h"
#include "router/telemetry/metrics.h"
#include "router/telemetry/tracing.h"

namespace nybble {
namespace {

constexpr absl::Duration kWatchInterval = absl::Milliseconds(200);
constexpr absl::Duration kDrainInterval = absl::Milliseconds(10);

absl::Status Watch(const Scheduler& scheduler, GrpcServer& grpc) {
  while (!AwaitStopSignal(kWatchInterval)) {
    ABSL_RETURN_IF_ERROR(scheduler.status());
    grpc.SetReady(scheduler.readiness().ok());
    grpc.RefreshCertificate();
  }
  return absl::OkStatus();
}

void Drain(Scheduler& scheduler, absl::FunctionRef<bool()> idle, GrpcServer& grpc,
           absl::Duration timeout) {
  scheduler.Drain();
  grpc.SetReady(false);
  if (idle() || WasInterrupted()) return;
  LOG(INFO) << "Draining: open requests have " << timeout;
  const absl::Time deadline = absl::Now() + timeout;
  while (!idle() && !WasInterrupted() && scheduler.status().ok() && absl::Now() < deadline) {
    absl::SleepFor(kDrainInterval);
  }
  LOG_IF(WARNING, !idle()) << "Ending the requests that are still open";
}

}  // namespace

absl::Status Serve(const ServerContext& context, const ServerInfo& info, const Tokenizer& tokenizer,
                   const ChatTemplate& chat_template, ShardGroup& shards) {
  const ServeOptions& options = context.options;
  const std::unique_ptr<Metrics> metrics = Metrics::Create(info.limits.max_total_tokens);
  std::vector<RequestObserver*> observers = {metrics.get()};
  std::unique_ptr<RequestObserver> tracer;
  if (!options.telemetry.otlp_endpoint.empty()) {
    tracer = CreateTracer(options.telemetry, info.model_id);
    observers.push_back(tracer.get());
  }
  Audience audience{.observers = std::move(observers)};
  Scheduler scheduler(shards, {.max_concurrent_requests = info.max_concurrent_requests,
                               .max_batch_prefill_tokens = info.max_batch_prefill_tokens,
                               .speculate = options.speculate,
                               .step_timeout = std::chrono::seconds(options.timeouts.step),
                               .on_step = [&](const StepReport& step) { metrics->OnStep(step); }});
  Engine engine(tokenizer, scheduler, audience, info.limits, chat_template);
  const ApiKey api_key(options.api_key.value);
  Routes routes(engine, *metrics, info, api_key, Routes::Scope::kAll);
  Routes monitoring_routes(engine, *metrics, info, api_key, Routes::Scope::kMonitoring);

  ListenAddress grpc_address = GrpcAddress(options);
  ListenAddress http_address = HttpAddress(options);
  std::unique_ptr<GrpcServer> grpc;
  std::unique_ptr<HttpServer> http;
  std::unique_ptr<HttpServer> monitoring;
  // Before the servers go, so that they still send each open request its error.
  const absl::Cleanup stop = [&] {
    scheduler.Stop(absl::UnavailableError("The server is stopping"));
    shards.Close();  // The scheduler may be waiting for a long step.
  };
  ABSL_ASSIGN_OR_RETURN(grpc, GrpcServer::Start(grpc_address, options, engine, info));
  ABSL_ASSIGN_OR_RETURN(http, HttpServer::Start(http_address, options, options.tls, routes));
  grpc_address.port = grpc->port();
  http_address.port = http->port();
  for (const std::string& line : StartupReport(info)) LOG(INFO) << line;
  if (options.telemetry.prometheus_port) {
    ListenAddress address = MonitoringAddress(options);
    ABSL_ASSIGN_OR_RETURN(monitoring, HttpServer::Start(address, options, {}, monitoring_routes));
    address.port = monitoring->port();
    LOG(INFO) << "Metrics and health are also on " << address.ToString();
  }
  LOG_IF(INFO, options.tls.is_set()) << "Both ports use TLS";
  context.report_ready();
  LOG(INFO) << "Ready: gRPC on " << grpc_address.ToString() << " and HTTP on "
            << http_address.ToString();
  if (options.print_address) std::cout << grpc_address.ToString() + "\n" << std::flush;

  ABSL_RETURN_IF_ERROR(Watch(scheduler, *grpc));
  const auto idle = [&] { return engine.idle() && !http->IsAnswering(); };
  Drain(scheduler, idle, *grpc, absl::Seconds(options.timeouts.drain));
  return scheduler.status();
}

}  // namespace nybble
