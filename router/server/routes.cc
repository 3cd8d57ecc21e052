#include "router/server/routes.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/base/json.h"
#include "common/base/json_cursor.h"
#include "common/base/json_writer.h"
#include "router/api/http/errors.h"
#include "router/api/http/generate_call.h"
#include "router/api/http/model_choice.h"
#include "router/api/openai/answers.h"
#include "router/api/openai/requests.h"
#include "router/api/tgi/answers.h"
#include "router/api/tgi/requests.h"

namespace nybble::router {
namespace {

constexpr size_t kMaxPathBytesShown = 100;
constexpr std::string_view kModelPath = "/v1/models/";

// A request whose body has been parsed, with all that its route needs to serve it.
struct RoutedRequest {
  engine::Engine& engine;
  telemetry::Metrics& metrics;
  const http_api::ServedModel& model;
  const std::shared_ptr<net::Exchange>& exchange;
  JsonCursor body;
  engine::RequestContext context;
  std::string_view authorization;
  std::string_view path;
};

engine::RequestContext Describe(const net::HttpRequest& request) {
  return {.id = request.id, .route = absl::StrCat(request.method, " ", request.path)};
}

net::HttpResponse JsonResponse(auto write) {
  net::HttpResponse response;
  JsonWriter json(response.body);
  write(json);
  return response;
}

void Start(const RoutedRequest& routed, http_api::GenerateCall call) {
  for (engine::RawRequest& request : call.requests) request.authorization = routed.authorization;
  http_api::StartCall(std::move(call), routed.body.status(), routed.context, routed.engine,
                      routed.exchange);
}

template <tgi::TgiRoute kRoute>
void Generate(const RoutedRequest& routed) {
  Start(routed, tgi::ReadTgiCall(routed.body, kRoute, routed.model));
}

void ChatCompletions(const RoutedRequest& routed) {
  Start(routed, openai::ReadChatCall(routed.body, routed.model));
}
void Completions(const RoutedRequest& routed) {
  Start(routed, openai::ReadCompletionCall(routed.body, routed.model));
}

void Invocations(const RoutedRequest& routed) {
  const auto has = [&routed](std::string_view field) { return routed.body[field].is_set(); };
  if (has("inputs") || (!has("messages") && !has("prompt"))) {
    Generate<tgi::TgiRoute::kRoot>(routed);
  } else {
    has("messages") ? ChatCompletions(routed) : Completions(routed);
  }
}

// `write(result, json)` makes the response.
void StartTokenizing(const RoutedRequest& routed, engine::TokenizeRequest request, auto write) {
  const auto done = [exchange = routed.exchange, &accounting = routed.engine.accounting(),
                     context = routed.context, write](absl::StatusOr<engine::Tokenized> result) {
    net::HttpResponse response =
        result.ok() ? JsonResponse([&](JsonWriter& json) { write(*result, json); })
                    : http_api::ErrorResponse(http_api::Dialect::kTgi, result.status());
    if (!result.ok()) accounting.ReportRefusal(context, response.status);
    exchange->Respond(std::move(response));
  };
  if (!routed.body.ok()) {
    done(routed.body.status());
    return;
  }
  request.with_spans = true;
  routed.engine.Tokenize(
      std::move(request), [exchange = routed.exchange] { return exchange->has_left(); }, done);
}

void Tokenize(const RoutedRequest& routed) {
  auto [request, keep] = tgi::ReadTgiTokenizeCall(routed.body);
  StartTokenizing(routed, std::move(request),
                  [keep](const engine::Tokenized& result, JsonWriter& json) {
                    tgi::WriteTgiTokenized(result, keep, json);
                  });
}

void ChatTokenize(const RoutedRequest& routed) {
  StartTokenizing(
      routed, openai::ReadChat(routed.body), [](const engine::Tokenized& result, JsonWriter& json) {
        json.Object([&] {
          tgi::WriteTgiTokenized(result, result.tokens.size(), json.Key("tokenize_response"));
          json.Member("templated_text", result.text);
        });
      });
}

net::HttpResponse HealthResponse(const absl::Status& status) {
  if (status.ok()) return {};
  return {.status = 503, .body = R"({"error":"unhealthy","error_type":"healthcheck"})"};
}

void Health(const RoutedRequest& routed) {
  routed.exchange->Respond(HealthResponse(routed.engine.readiness()));
}
void Live(const RoutedRequest& routed) {
  routed.exchange->Respond(HealthResponse(routed.engine.liveness()));
}

void Scrape(const RoutedRequest& routed) {
  routed.exchange->Respond(
      {.body = routed.metrics.Scrape(routed.engine.load(), routed.engine.readiness().ok()),
       .content_type = "text/plain; version=0.0.4; charset=utf-8"});
}

void Info(const RoutedRequest& routed) {
  routed.exchange->Respond(
      JsonResponse([&](JsonWriter& json) { tgi::WriteTgiInfo(routed.model.info, json); }));
}

std::string PercentDecoded(std::string_view text) {
  std::string decoded;
  for (std::string byte; !text.empty(); decoded += byte) {
    const bool is_escape =
        text.size() >= 3 && text.front() == '%' && absl::HexStringToBytes(text.substr(1, 2), &byte);
    if (!is_escape) byte = text.front();
    text.remove_prefix(is_escape ? 3 : 1);
  }
  return decoded;
}

void Model(const RoutedRequest& routed) {
  const std::string name = PercentDecoded(routed.path.substr(kModelPath.size()));
  absl::StatusOr<std::string> adapter = http_api::AdapterOfModel(name, routed.model.info);
  // A path has lost its doubled slashes, and so the first one of a folder's name.
  if (const auto folder = http_api::AdapterOfModel("/" + name, routed.model.info);
      !adapter.ok() && folder.ok()) {
    adapter = folder;
  }
  net::HttpResponse response =
      adapter.ok() ? JsonResponse([&](JsonWriter& json) {
        openai::WriteOpenAiModel(routed.model, *adapter, json);
      })
                   : http_api::ErrorResponse(http_api::Dialect::kOpenAi, adapter.status());
  if (!adapter.ok()) routed.engine.accounting().ReportRefusal(routed.context, response.status);
  routed.exchange->Respond(std::move(response));
}

void Models(const RoutedRequest& routed) {
  routed.exchange->Respond(JsonResponse([&](JsonWriter& json) {
    json.Object([&] {
      json.Member("object", "list");
      json.Key("data").List([&] {
        openai::WriteOpenAiModel(routed.model, "", json);
        for (const std::string& id : routed.model.info.limits.adapter_ids) {
          openai::WriteOpenAiModel(routed.model, id, json);
        }
      });
    });
  }));
}

struct Route {
  std::string_view method;
  std::string_view path;  // One that ends in a slash, other than the root, stands for all below it.
  void (*serve)(const RoutedRequest&);

  bool Covers(std::string_view other) const {
    return path.size() > 1 && path.ends_with('/') ? other.starts_with(path) : other == path;
  }

  // Whether it only reports health or metrics, and so needs no key.
  bool monitors() const { return serve == Health || serve == Live || serve == Scrape; }

  engine::WorkQueue::Lane lane() const {
    return serve == Tokenize || serve == ChatTokenize ? engine::WorkQueue::Lane::kTokenize
                                                      : engine::WorkQueue::Lane::kGenerate;
  }
};

constexpr auto kRoutes = std::to_array<Route>({
    {"POST", "/", Generate<tgi::TgiRoute::kRoot>},
    {"POST", "/generate", Generate<tgi::TgiRoute::kGenerate>},
    {"POST", "/generate_stream", Generate<tgi::TgiRoute::kGenerateStream>},
    {"POST", "/invocations", Invocations},
    {"POST", "/tokenize", Tokenize},
    {"POST", "/chat_tokenize", ChatTokenize},
    {"POST", "/v1/chat/completions", ChatCompletions},
    {"POST", "/v1/completions", Completions},
    {"GET", "/", Health},
    {"GET", "/health", Health},
    {"GET", "/ping", Health},
    {"POST", "/ping", Health},
    {"GET", "/live", Live},
    {"GET", "/metrics", Scrape},
    {"GET", "/info", Info},
    {"GET", "/v1/models", Models},
    {"GET", kModelPath, Model},
});

const Route* FindRoute(const net::HttpRequest& request) {
  const std::string_view method =
      request.method == "HEAD" ? "GET" : std::string_view(request.method);
  const auto* found = std::ranges::find_if(kRoutes, [&](const Route& route) {
    return route.method == method && route.Covers(request.path);
  });
  return found == kRoutes.end() ? nullptr : found;
}

http_api::Dialect DialectOf(std::string_view path) {
  return path.starts_with("/v1/") ? http_api::Dialect::kOpenAi : http_api::Dialect::kTgi;
}

// The response to OPTIONS, or to a request that no route takes.
net::HttpResponse DescribePath(const net::HttpRequest& request) {
  std::string methods;
  for (const Route& route : kRoutes) {
    if (route.Covers(request.path))
      absl::StrAppend(&methods, methods.empty() ? "" : ", ", route.method);
  }
  const std::string path = request.path.substr(0, kMaxPathBytesShown);
  if (methods.empty()) {
    const bool lacks_prefix = std::ranges::count(kRoutes, "/v1" + path, &Route::path) > 0;
    return http_api::ErrorResponse(DialectOf(path), 404,
                                   absl::StrCat("There is no route ", path,
                                                lacks_prefix ? "; end the base URL with /v1" : ""));
  }
  net::HttpResponse response;
  if (request.method != "OPTIONS") {
    response =
        http_api::ErrorResponse(DialectOf(path), 405, absl::StrCat(path, " takes only ", methods));
  }
  response.headers.emplace_back("allow", methods);
  return response;
}

}  // namespace

Routes::Routes(engine::Engine& engine, telemetry::Metrics& metrics, engine::ServerInfo info,
               engine::ApiKey api_key, Scope scope)
    : engine_(engine),
      metrics_(metrics),
      model_{std::move(info), engine.tokenizer(), absl::ToUnixSeconds(absl::Now())},
      api_key_(std::move(api_key)),
      scope_(scope) {}

Routes::~Routes() { engine_.AwaitWorkers(); }

std::optional<net::HttpResponse> Routes::Screen(const net::HttpRequest& head) {
  const Route* route = FindRoute(head);
  if (route != nullptr && route->monitors()) return std::nullopt;
  if (scope_ == Scope::kMonitoring) {
    return Refuse(head, 404, "This port has only /metrics, /health and /live");
  }
  if (route == nullptr) return Reported(head, DescribePath(head));
  const absl::Status key = api_key_.Check(head.authorization);
  if (key.ok()) return std::nullopt;
  return Reported(head, http_api::ErrorResponse(DialectOf(head.path), key));
}

void Routes::Handle(net::HttpRequest request, const std::shared_ptr<net::Exchange>& exchange) {
  if (std::optional<net::HttpResponse> refusal = Screen(request)) {
    exchange->Respond(*std::move(refusal));
    return;
  }
  const size_t bytes = request.body.size();
  const engine::WorkQueue::Lane lane = FindRoute(request)->lane();
  auto fail = [this, exchange, context = Describe(request),
               dialect = DialectOf(request.path)](const absl::Status& error) {
    net::HttpResponse response = http_api::ErrorResponse(dialect, error);
    engine_.accounting().ReportRefusal(context, response.status);
    exchange->Respond(std::move(response));
  };
  engine_.ReadRequest(
      lane, bytes, [exchange] { return exchange->has_left(); },
      [this, request = std::move(request), exchange] { Serve(request, exchange); },
      std::move(fail));
}

void Routes::Serve(const net::HttpRequest& request,
                   const std::shared_ptr<net::Exchange>& exchange) {
  const Route& route = *FindRoute(request);
  const absl::StatusOr<Json> body = route.method == "POST" && !route.monitors()
                                        ? ParseRequestJson(request.body, "The body")
                                        : Json();
  if (!body.ok()) {
    exchange->Respond(Refuse(request, 400, body.status().message()));
    return;
  }
  absl::Status field_error;
  route.serve({engine_, metrics_, model_, exchange, JsonCursor::InRequest(*body, field_error),
               engine::MakeRequestContext(request.id, absl::StrCat(route.method, " ", route.path),
                                          request.traceparent, request.tracestate),
               request.authorization, request.path});
}

net::HttpResponse Routes::Refuse(const net::HttpRequest& head, int status,
                                 std::string_view message) {
  return Reported(head, http_api::ErrorResponse(DialectOf(head.path), status, message));
}

void Routes::ReportDrop(std::string_view request_id, std::string_view reason) {
  engine_.accounting().ReportDrop(request_id, reason);
}

net::OutputMeterFactory Routes::OutputMeters() {
  engine::Backlog& responses = engine_.accounting().responses;
  return [&responses](size_t first_bytes, engine::Backlog::Drop drop) -> net::OutputMeter {
    return [&responses, entry = responses.Enter(first_bytes, std::move(drop))](
               size_t bytes, engine::Backlog::Clock::time_point last_progress) {
      entry->Update(bytes, last_progress);
      responses.Shed();
    };
  };
}

net::HttpResponse Routes::Reported(const net::HttpRequest& head, net::HttpResponse response) {
  if (response.status != 200) engine_.accounting().ReportRefusal(Describe(head), response.status);
  return response;
}

}  // namespace nybble::router
