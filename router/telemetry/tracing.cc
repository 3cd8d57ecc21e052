#include "router/telemetry/tracing.h"

#include <opentelemetry/exporters/otlp/otlp_grpc_exporter_factory.h>
#include <opentelemetry/exporters/otlp/otlp_grpc_exporter_options.h>
#include <opentelemetry/sdk/common/global_log_handler.h>
#include <opentelemetry/sdk/resource/resource.h>
#include <opentelemetry/sdk/trace/batch_span_processor_factory.h>
#include <opentelemetry/sdk/trace/batch_span_processor_options.h>
#include <opentelemetry/sdk/trace/samplers/parent_factory.h>
#include <opentelemetry/sdk/trace/samplers/trace_id_ratio_factory.h>
#include <opentelemetry/sdk/trace/tracer_provider.h>
#include <opentelemetry/sdk/trace/tracer_provider_factory.h>
#include <opentelemetry/trace/propagation/http_trace_context.h>

#include <chrono>
#include <cstdlib>
#include <utility>

#include "absl/log/log.h"
#include "absl/strings/string_view.h"
#include "router/telemetry/sampling_rule.h"

namespace nybble::telemetry {
namespace {

namespace otel = opentelemetry;
using Clock = engine::RequestRecord::Clock;

constexpr auto kExportTimeout = std::chrono::seconds(2);  // Stopping waits for an export.
constexpr size_t kQueuedSpans = 16384;

class LibraryLog final : public otel::sdk::common::internal_log::LogHandler {
 public:
  void Handle(otel::sdk::common::internal_log::LogLevel /*level*/, const char* /*file*/,
              int /*line*/, const char* message,
              const otel::sdk::common::AttributeMap& /*attributes*/) noexcept override {
    LOG_EVERY_N_SEC(WARNING, 60) << "Exporting traces to --otlp-endpoint: "
                                 << absl::NullSafeStringView(message);
  }
};

class TraceHeaders final : public otel::context::propagation::TextMapCarrier {
 public:
  explicit TraceHeaders(const engine::RequestContext& request) : request_(request) {}

  otel::nostd::string_view Get(otel::nostd::string_view key) const noexcept override {
    if (key == "traceparent") return request_.traceparent;
    return key == "tracestate" ? otel::nostd::string_view(request_.tracestate) : "";
  }
  void Set(otel::nostd::string_view /*key*/, otel::nostd::string_view /*value*/) noexcept override {
  }

 private:
  const engine::RequestContext& request_;
};

std::unique_ptr<otel::sdk::trace::Sampler> MakeSampler(const launch::TelemetryOptions& options) {
  namespace sdk = otel::sdk::trace;
  const SamplingRule rule = ChooseSamplingRule(
      options.otlp_sampling_ratio, absl::NullSafeStringView(std::getenv("OTEL_TRACES_SAMPLER")),
      absl::NullSafeStringView(std::getenv("OTEL_TRACES_SAMPLER_ARG")));
  std::unique_ptr<sdk::Sampler> by_ratio = sdk::TraceIdRatioBasedSamplerFactory::Create(rule.ratio);
  if (!rule.follows_caller) return by_ratio;
  return sdk::ParentBasedSamplerFactory::Create(std::move(by_ratio));
}

// The codes that OpenTelemetry's conventions count as an error of a gRPC server. The others are the
// client's, as a 4xx is.
bool IsServerError(const absl::Status& error) {
  return absl::IsUnknown(error) || absl::IsDeadlineExceeded(error) ||
         absl::IsUnimplemented(error) || absl::IsInternal(error) || absl::IsUnavailable(error) ||
         absl::IsDataLoss(error);
}

std::unique_ptr<otel::sdk::trace::TracerProvider> MakeProvider(
    const launch::TelemetryOptions& options) {
  namespace sdk = otel::sdk::trace;
  otel::sdk::common::internal_log::GlobalLogHandler::SetLogHandler(
      otel::nostd::shared_ptr<otel::sdk::common::internal_log::LogHandler>(new LibraryLog()));
  otel::exporter::otlp::OtlpGrpcExporterOptions exporting;
  exporting.endpoint = options.otlp_endpoint;
  exporting.use_ssl_credentials = options.otlp_endpoint.starts_with("https://");
  exporting.timeout = kExportTimeout;
  exporting.retry_policy_max_attempts = 0;
  sdk::BatchSpanProcessorOptions batching;
  batching.max_queue_size = kQueuedSpans;
  batching.max_export_batch_size = kQueuedSpans / 4;
  return sdk::TracerProviderFactory::Create(
      sdk::BatchSpanProcessorFactory::Create(
          otel::exporter::otlp::OtlpGrpcExporterFactory::Create(exporting), batching),
      otel::sdk::resource::Resource::Create({{"service.name", options.otlp_service_name}}),
      MakeSampler(options));
}

class Tracer final : public engine::RequestObserver {
 public:
  Tracer(const launch::TelemetryOptions& options, std::string model_id)
      : model_id_(std::move(model_id)),
        provider_(MakeProvider(options)),
        tracer_(provider_->GetTracer("nybble")) {}

  void OnEnd(const engine::RequestRecord& record) override {
    otel::context::Context none;
    const otel::context::Context caller =
        otel::trace::propagation::HttpTraceContext().Extract(TraceHeaders(record.context), none);
    const auto wall_clock_offset =
        std::chrono::system_clock::now().time_since_epoch() - Clock::now().time_since_epoch();
    const auto start = [&](const std::string& name, Clock::time_point time,
                           otel::trace::SpanContext parent, otel::trace::SpanKind kind) {
      otel::trace::StartSpanOptions options;
      options.start_system_time =
          otel::common::SystemTimestamp(time.time_since_epoch() + wall_clock_offset);
      options.start_steady_time = time;
      options.parent = std::move(parent);
      options.kind = kind;
      return tracer_->StartSpan(name, options);
    };

    const auto request =
        start(record.context.route, record.arrived, otel::trace::GetSpan(caller)->GetContext(),
              otel::trace::SpanKind::kServer);
    Describe(record, *request);
    Clock::time_point reached = record.arrived;
    const bool has_tokens = record.generated_tokens > 0;
    for (const auto& [name, end] :
         {std::pair("validate", record.queued), std::pair("queue", record.started),
          std::pair("prefill", has_tokens ? std::optional(record.first_token) : std::nullopt),
          std::pair("decode", std::optional(record.ended))}) {
      const auto span = start(name, std::exchange(reached, end.value_or(record.ended)),
                              request->GetContext(), otel::trace::SpanKind::kInternal);
      span->End({.end_steady_time = reached});
      if (!end) break;
    }
    request->End({.end_steady_time = record.ended});
  }

 private:
  void Describe(const engine::RequestRecord& record, otel::trace::Span& span) const {
    const std::string outcome = record.Outcome();
    span.SetAttribute("gen_ai.request.model", model_id_);
    span.SetAttribute("gen_ai.request.max_tokens", record.max_new_tokens);
    span.SetAttribute("gen_ai.usage.input_tokens", record.prompt_tokens);
    span.SetAttribute("gen_ai.usage.output_tokens", record.generated_tokens);
    span.SetAttribute("nybble.cached_tokens", record.cached_tokens);
    span.SetAttribute("nybble.request_id", record.context.id);
    span.SetAttribute("nybble.outcome", outcome);
    if (!record.context.key_name.empty()) span.SetAttribute("nybble.key", record.context.key_name);
    if (!record.succeeded() && IsServerError(record.error)) {
      span.SetStatus(otel::trace::StatusCode::kError, outcome);
    }
  }

  const std::string model_id_;
  const std::unique_ptr<otel::sdk::trace::TracerProvider> provider_;
  const otel::nostd::shared_ptr<otel::trace::Tracer> tracer_;
};

}  // namespace

std::unique_ptr<engine::RequestObserver> CreateTracer(const launch::TelemetryOptions& options,
                                                      const std::string& model_id) {
  return std::make_unique<Tracer>(options, model_id);
}

}  // namespace nybble::telemetry
