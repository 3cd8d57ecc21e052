#include "router/http/routes.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "router/http/errors.h"
#include "router/http/generate_call.h"
#include "router/http/openai_answers.h"
#include "router/http/openai_requests.h"
#include "router/http/tgi_answers.h"
#include "router/http/tgi_requests.h"
#include "router/json/json.h"
#include "router/json/request_field.h"
#include "router/json/writer.h"

namespace nybble {
namespace {

constexpr size_t kMaxPathBytesShown = 100;

// One request at its route.
struct Visit {
  Engine& engine;
  Metrics& metrics;
  const ServedModel& model;
  const std::shared_ptr<Exchange>& exchange;
  RequestField body;
  RequestContext context;
  std::string_view authorization;
};

RequestContext Describe(const HttpRequest& request) {
  return {.id = request.id, .route = absl::StrCat(request.method, " ", request.path)};
}

HttpResponse JsonResponse(auto write) {
  HttpResponse response;
  JsonWriter json(response.body);
  write(json);
  return response;
}

void Start(const Visit& visit, GenerateCall call) {
  for (RawRequest& request : call.requests) request.authorization = visit.authorization;
  StartCall(std::move(call), visit.body.status(), visit.context, visit.engine, visit.exchange);
}

template <TgiRoute kRoute>
void Generate(const Visit& visit) {
  Start(visit, ReadTgiCall(visit.body, kRoute, visit.model));
}

void ChatCompletions(const Visit& visit) { Start(visit, ReadChatCall(visit.body, visit.model)); }
void Completions(const Visit& visit) { Start(visit, ReadCompletionCall(visit.body, visit.model)); }

void Invocations(const Visit& visit) {
  const auto has = [&visit](std::string_view field) { return visit.body[field].is_set(); };
  if (has("inputs") || (!has("messages") && !has("prompt"))) {
    Generate<TgiRoute::kRoot>(visit);
  } else {
    has("messages") ? ChatCompletions(visit) : Completions(visit);
  }
}

// `write(result, json)` makes the response.
void StartTokenizing(const Visit& visit, TokenizeRequest request, auto write) {
  const auto done = [exchange = visit.exchange, &audience = visit.engine.audience(),
                     context = visit.context, write](absl::StatusOr<Tokenized> result) {
    HttpResponse response = result.ok()
                                ? JsonResponse([&](JsonWriter& json) { write(*result, json); })
                                : ErrorResponse(Dialect::kTgi, result.status());
    if (!result.ok()) audience.ReportRefusal(context, response.status);
    exchange->Respond(std::move(response));
  };
  if (!visit.body.ok()) {
    done(visit.body.status());
    return;
  }
  request.with_spans = true;
  visit.engine.Tokenize(
      std::move(request), [exchange = visit.exchange] { return exchange->has_left(); }, done);
}

void Tokenize(const Visit& visit) {
  auto [request, keep] = ReadTgiTokenizeCall(visit.body);
  StartTokenizing(visit, std::move(request), [keep](const Tokenized& result, JsonWriter& json) {
    WriteTgiTokenized(result, keep, json);
  });
}

void ChatTokenize(const Visit& visit) {
  StartTokenizing(visit, ReadChat(visit.body), [](const Tokenized& result, JsonWriter& json) {
    json.Object([&] {
      WriteTgiTokenized(result, result.tokens.size(), json.Key("tokenize_response"));
      json.Member("templated_text", result.text);
    });
  });
}

HttpResponse HealthResponse(const absl::Status& status) {
  if (status.ok()) return {};
  return {.status = 503, .body = R"({"error":"unhealthy","error_type":"healthcheck"})"};
}

void Health(const Visit& visit) {
  visit.exchange->Respond(HealthResponse(visit.engine.readiness()));
}
void Live(const Visit& visit) { visit.exchange->Respond(HealthResponse(visit.engine.liveness())); }

void Scrape(const Visit& visit) {
  visit.exchange->Respond(
      {.body = visit.metrics.Scrape(visit.engine.load(), visit.engine.readiness().ok()),
       .content_type = "text/plain; version=0.0.4; charset=utf-8"});
}

void Info(const Visit& visit) {
  visit.exchange->Respond(
      JsonResponse([&](JsonWriter& json) { WriteTgiInfo(visit.model.info, json); }));
}

void Model(const Visit& visit) {
  visit.exchange->Respond(
      JsonResponse([&](JsonWriter& json) { WriteOpenAiModel(visit.model, json); }));
}

void Models(const Visit& visit) {
  visit.exchange->Respond(JsonResponse([&](JsonWriter& json) {
    json.Object([&] {
      json.Member("object", "list");
      json.Key("data").List([&] { WriteOpenAiModel(visit.model, json); });
    });
  }));
}

struct Route {
  std::string_view method;
  std::string_view path;  // One that ends in a slash, other than the root, stands for all below it.
  void (*serve)(const Visit&);

  bool Covers(std::string_view other) const {
    return path.size() > 1 && path.ends_with('/') ? other.starts_with(path) : other == path;
  }

  // Then it needs no key.
  bool monitors() const { return serve == Health || serve == Live || serve == Scrape; }

  WorkQueue::Lane lane() const {
    return serve == Tokenize || serve == ChatTokenize ? WorkQueue::Lane::kTokenize
                                                      : WorkQueue::Lane::kGenerate;
  }
};

constexpr auto kRoutes = std::to_array<Route>({
    {"POST", "/", Generate<TgiRoute::kRoot>},
    {"POST", "/generate", Generate<TgiRoute::kGenerate>},
    {"POST", "/generate_stream", Generate<TgiRoute::kGenerateStream>},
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
    {"GET", "/v1/models/", Model},
});

const Route* FindRoute(const HttpRequest& request) {
  const std::string_view method =
      request.method == "HEAD" ? "GET" : std::string_view(request.method);
  const auto* found = std::ranges::find_if(kRoutes, [&](const Route& route) {
    return route.method == method && route.Covers(request.path);
  });
  return found == kRoutes.end() ? nullptr : found;
}

Dialect DialectOf(std::string_view path) {
  return path.starts_with("/v1/") ? Dialect::kOpenAi : Dialect::kTgi;
}

// The response to OPTIONS, or to a request that no route takes.
HttpResponse DescribePath(const HttpRequest& request) {
  std::string methods;
  for (const Route& route : kRoutes) {
    if (route.Covers(request.path))
      absl::StrAppend(&methods, methods.empty() ? "" : ", ", route.method);
  }
  const std::string path = request.path.substr(0, kMaxPathBytesShown);
  if (methods.empty()) {
    const bool lacks_prefix = std::ranges::count(kRoutes, "/v1" + path, &Route::path) > 0;
    return ErrorResponse(DialectOf(path), 404,
                         absl::StrCat("There is no route ", path,
                                      lacks_prefix ? "; end the base URL with /v1" : ""));
  }
  HttpResponse response;
  if (request.method != "OPTIONS") {
    response = ErrorResponse(DialectOf(path), 405, absl::StrCat(path, " takes only ", methods));
  }
  response.headers.emplace_back("allow", methods);
  return response;
}

}  // namespace

Routes::Routes(Engine& engine, Metrics& metrics, ServerInfo info, ApiKey api_key, Scope scope)
    : engine_(engine),
      metrics_(metrics),
      model_{std::move(info), engine.tokenizer(), absl::ToUnixSeconds(absl::Now())},
      api_key_(std::move(api_key)),
      scope_(scope) {}

Routes::~Routes() { engine_.AwaitWorkers(); }

std::optional<HttpResponse> Routes::Screen(const HttpRequest& head) {
  const Route* route = FindRoute(head);
  if (route != nullptr && route->monitors()) return std::nullopt;
  if (scope_ == Scope::kMonitoring) {
    return Refuse(head, 404, "This port has only /metrics, /health and /live");
  }
  if (route == nullptr) return Reported(head, DescribePath(head));
  const absl::Status key = api_key_.Check(head.authorization);
  if (key.ok()) return std::nullopt;
  return Reported(head, ErrorResponse(DialectOf(head.path), key));
}

void Routes::Handle(HttpRequest request, const std::shared_ptr<Exchange>& exchange) {
  if (std::optional<HttpResponse> refusal = Screen(request)) {
    exchange->Respond(*std::move(refusal));
    return;
  }
  const size_t bytes = request.body.size();
  const WorkQueue::Lane lane = FindRoute(request)->lane();
  auto fail = [this, exchange, context = Describe(request),
               dialect = DialectOf(request.path)](const absl::Status& error) {
    HttpResponse response = ErrorResponse(dialect, error);
    audience().ReportRefusal(context, response.status);
    exchange->Respond(std::move(response));
  };
  engine_.ReadRequest(
      lane, bytes, [exchange] { return exchange->has_left(); },
      [this, request = std::move(request), exchange] { Serve(request, exchange); },
      std::move(fail));
}

void Routes::Serve(const HttpRequest& request, const std::shared_ptr<Exchange>& exchange) {
  const Route& route = *FindRoute(request);
  const absl::StatusOr<Json> body = route.method == "POST" && !route.monitors()
                                        ? ParseRequestJson(request.body, "The body")
                                        : Json();
  if (!body.ok()) {
    exchange->Respond(Refuse(request, 400, body.status().message()));
    return;
  }
  absl::Status field_error;
  route.serve({engine_, metrics_, model_, exchange, RequestField(*body, field_error),
               MakeRequestContext(request.id, absl::StrCat(route.method, " ", route.path),
                                  request.traceparent, request.tracestate),
               request.authorization});
}

HttpResponse Routes::Refuse(const HttpRequest& head, int status, std::string_view message) {
  return Reported(head, ErrorResponse(DialectOf(head.path), status, message));
}

HttpResponse Routes::Reported(const HttpRequest& head, HttpResponse response) {
  if (response.status != 200) audience().ReportRefusal(Describe(head), response.status);
  return response;
}

}  // namespace nybble
