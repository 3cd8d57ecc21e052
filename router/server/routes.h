// Checks each HTTP request's route and key, parses its body, and hands it to that route.
#ifndef NYBBLE_ROUTER_SERVER_ROUTES_H_
#define NYBBLE_ROUTER_SERVER_ROUTES_H_

#include <memory>
#include <optional>
#include <string_view>

#include "router/api/http/served_model.h"
#include "router/engine/api_key.h"
#include "router/engine/engine.h"
#include "router/engine/server_info.h"
#include "router/net/exchange.h"
#include "router/telemetry/metrics.h"

namespace nybble::router {

class Routes final : public net::HttpHandler {
 public:
  enum class Scope { kAll, kMonitoring };

  // `engine` and `metrics` must outlive this object.
  Routes(engine::Engine& engine, telemetry::Metrics& metrics, engine::ServerInfo info,
         engine::ApiKeys api_keys, Scope scope);

  // Its server must have gone. Waits for the jobs that are still running.
  ~Routes() override;

  void Handle(net::HttpRequest request, const std::shared_ptr<net::Exchange>& exchange) override;
  std::optional<net::HttpResponse> Screen(const net::HttpRequest& head) override;
  net::HttpResponse Refuse(const net::HttpRequest& head, int status,
                           std::string_view message) override;
  void ReportDrop(std::string_view request_id, std::string_view reason) override;
  net::OutputMeterFactory OutputMeters() override;

 private:
  void Serve(const net::HttpRequest& request, const std::shared_ptr<net::Exchange>& exchange);
  net::HttpResponse Reported(const net::HttpRequest& head, net::HttpResponse response);

  engine::Engine& engine_;
  telemetry::Metrics& metrics_;
  const http_api::ServedModel model_;
  const engine::ApiKeys api_keys_;
  const Scope scope_;
};

}  // namespace nybble::router

#endif  // NYBBLE_ROUTER_SERVER_ROUTES_H_
