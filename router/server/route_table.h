// Every HTTP route, with the function that serves it.

#ifndef NYBBLE_ROUTER_SERVER_ROUTE_TABLE_H_
#define NYBBLE_ROUTER_SERVER_ROUTE_TABLE_H_

#include <memory>
#include <span>
#include <string_view>

#include "common/base/json_cursor.h"
#include "router/api/http/served_model.h"
#include "router/engine/engine.h"
#include "router/net/exchange.h"
#include "router/telemetry/metrics.h"

namespace nybble::router {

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

struct Route {
  enum class Use {
    kModel,
    kTokenizing,  // Its requests wait in a lane of their own.
    kMonitoring,  // It only reports health or metrics, and so needs no key.
    kPage,  // It holds nothing of this server. A browser cannot send a key when it opens a page.
  };

  std::string_view method;
  std::string_view path;  // One that ends in a slash, other than the root, stands for all below it.
  void (*serve)(const RoutedRequest&);
  Use use = Use::kModel;

  bool Covers(std::string_view other) const {
    return path.size() > 1 && path.ends_with('/') ? other.starts_with(path) : other == path;
  }

  bool monitors() const { return use == Use::kMonitoring; }
  bool is_public() const { return use == Use::kPage; }

  engine::WorkQueue::Lane lane() const {
    return use == Use::kTokenizing ? engine::WorkQueue::Lane::kTokenize
                                   : engine::WorkQueue::Lane::kGenerate;
  }
};

std::span<const Route> AllRoutes();

}  // namespace nybble::router

#endif  // NYBBLE_ROUTER_SERVER_ROUTE_TABLE_H_
