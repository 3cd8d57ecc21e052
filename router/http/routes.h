// Maps TGI's, SageMaker's and OpenAI's HTTP routes onto the Engine.
#ifndef NYBBLE_ROUTER_HTTP_ROUTES_H_
#define NYBBLE_ROUTER_HTTP_ROUTES_H_

#include <memory>
#include <optional>
#include <string_view>

#include "router/api/api_key.h"
#include "router/api/engine.h"
#include "router/api/server_info.h"
#include "router/http/exchange.h"
#include "router/http/served_model.h"
#include "router/telemetry/metrics.h"

namespace nybble {

class Routes final : public HttpHandler {
 public:
  enum class Scope { kAll, kMonitoring };

  // `engine` and `metrics` must outlive this object.
  Routes(Engine& engine, Metrics& metrics, ServerInfo info, ApiKey api_key, Scope scope);

  // Its server must have gone. Waits for the jobs that are still running.
  ~Routes() override;

  void Handle(HttpRequest request, const std::shared_ptr<Exchange>& exchange) override;
  std::optional<HttpResponse> Screen(const HttpRequest& head) override;
  HttpResponse Refuse(const HttpRequest& head, int status, std::string_view message) override;
  Audience& audience() override { return engine_.audience(); }

 private:
  void Serve(const HttpRequest& request, const std::shared_ptr<Exchange>& exchange);
  HttpResponse Reported(const HttpRequest& head, HttpResponse response);

  Engine& engine_;
  Metrics& metrics_;
  const ServedModel model_;
  const ApiKey api_key_;
  const Scope scope_;
};

}  // namespace nybble

#endif  // NYBBLE_ROUTER_HTTP_ROUTES_H_
