#include "router/server/routes.h"

#include <algorithm>
#include <span>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/base/json.h"
#include "common/base/json_cursor.h"
#include "router/api/http/errors.h"
#include "router/server/route_table.h"

namespace nybble::router {
namespace {

constexpr size_t kMaxPathBytesShown = 100;

engine::RequestContext Describe(const net::HttpRequest& request) {
  return {.id = request.id, .route = absl::StrCat(request.method, " ", request.path)};
}

const Route* FindRoute(const net::HttpRequest& request) {
  const std::string_view method =
      request.method == "HEAD" ? "GET" : std::string_view(request.method);
  const std::span<const Route> routes = AllRoutes();
  const auto found = std::ranges::find_if(routes, [&](const Route& route) {
    return route.method == method && route.Covers(request.path);
  });
  return found == routes.end() ? nullptr : &*found;
}

http_api::Dialect DialectOf(std::string_view path) {
  if (absl::StrContains(path, "/v1/messages")) return http_api::Dialect::kAnthropic;
  return path.starts_with("/v1/") ? http_api::Dialect::kOpenAi : http_api::Dialect::kTgi;
}

// OpenAI's clients want /v1 in their base URL, and Anthropic's add it themselves.
std::string_view BaseUrlAdvice(std::string_view path) {
  const auto exists = [](std::string_view other) {
    return std::ranges::count(AllRoutes(), other, &Route::path) > 0;
  };
  if (exists(absl::StrCat("/v1", path))) return "; end the base URL with /v1";
  if (path.starts_with("/v1/v1/") && exists(path.substr(3)))
    return "; leave /v1 out of the base URL";
  return "";
}

// The response to OPTIONS, or to a request that no route takes.
net::HttpResponse DescribePath(const net::HttpRequest& request) {
  std::string methods;
  for (const Route& route : AllRoutes()) {
    if (route.Covers(request.path))
      absl::StrAppend(&methods, methods.empty() ? "" : ", ", route.method);
  }
  const std::string path = request.path.substr(0, kMaxPathBytesShown);
  if (methods.empty()) {
    return http_api::ErrorResponse(DialectOf(path), 404,
                                   absl::StrCat("There is no route ", path, BaseUrlAdvice(path)));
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
               engine::ApiKeys api_keys, Scope scope)
    : engine_(engine),
      metrics_(metrics),
      model_{std::move(info), engine.tokenizer(), absl::ToUnixSeconds(absl::Now())},
      api_keys_(std::move(api_keys)),
      scope_(scope) {}

Routes::~Routes() { engine_.AwaitWorkers(); }

std::optional<net::HttpResponse> Routes::Screen(const net::HttpRequest& head) {
  const Route* route = FindRoute(head);
  if (route != nullptr && route->monitors()) return std::nullopt;
  if (scope_ == Scope::kMonitoring) {
    return Refuse(head, 404, "This port has only /metrics, /health and /live");
  }
  if (route == nullptr) return Reported(head, DescribePath(head));
  if (route->is_public()) return std::nullopt;
  const absl::Status key = api_keys_.Check(head.authorization).status();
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
  engine::RequestContext context =
      engine::MakeRequestContext(request.id, absl::StrCat(route.method, " ", route.path),
                                 request.traceparent, request.tracestate);
  context.key_name = api_keys_.Check(request.authorization).value_or("");
  route.serve({engine_, metrics_, model_, exchange, JsonCursor::InRequest(*body, field_error),
               std::move(context), request.authorization, request.path});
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
