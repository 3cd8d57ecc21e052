// What the HTTP server and the routes know of each other.
#ifndef NYBBLE_ROUTER_NET_EXCHANGE_H_
#define NYBBLE_ROUTER_NET_EXCHANGE_H_

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"

namespace nybble::net {

struct HttpRequest {
  std::string method;
  std::string path;           // Without the query, doubled slashes or a final one.
  std::string authorization;  // Without that header, "Bearer " and any x-api-key.
  std::string host;
  std::string origin;
  std::string fetch_site;         // Sec-Fetch-Site.
  std::string preflight_headers;  // Access-Control-Request-Headers.
  std::string id;                 // From x-request-id, or new.
  std::string traceparent;
  std::string tracestate;
  std::string body;
};

// Values are ours, or come from a header of the request, and so have no line end.
using HttpHeaders = std::vector<std::pair<std::string_view, std::string>>;

struct HttpResponse {
  int status = 200;
  HttpHeaders headers;
  std::string body;
  std::string_view content_type = "application/json";
};

// Appends the server-sent events that are ready, or a good many of them, and returns whether more
// will follow. Called on the server's thread, and only when the client has taken the earlier ones.
using EventSource = absl::AnyInvocable<bool(std::string& events)>;

// The way back to the client of one request. Any thread may call it, at any time, and no call
// blocks. Once the client has left or the server has stopped, calls do nothing.
class Exchange {
 public:
  using Task = absl::AnyInvocable<void() &&>;

  virtual ~Exchange() = default;

  // A route calls one of these two. Only the first call counts.
  virtual void Respond(HttpResponse response) = 0;
  virtual void RespondWithEvents(HttpHeaders headers, EventSource source) = 0;

  // The source has more.
  virtual void Wake() = 0;

  // Runs `task` if the client leaves, or has left, before the response is complete.
  virtual void OnLeave(Task task) = 0;

  virtual bool has_left() const = 0;
};

// Counts the bytes that one connection has yet to send, until it is destroyed. It is called with
// each new count, and with the time at which the client last took any.
using OutputMeter =
    absl::AnyInvocable<void(size_t bytes, std::chrono::steady_clock::time_point last_progress)>;

// Starts a meter at `bytes`. If memory runs short, `drop` is called on any thread, and must see to
// it that the bytes are freed. Any thread may call this, also after the server has stopped.
using OutputMeterFactory =
    std::function<OutputMeter(size_t bytes, std::function<void(const absl::Status& why)> drop)>;

// Called on the server's thread, and must not block.
class HttpHandler {
 public:
  virtual ~HttpHandler() = default;

  virtual void Handle(HttpRequest request, const std::shared_ptr<Exchange>& exchange) = 0;

  // A refusal that needs no body, so that a stranger's is never kept.
  virtual std::optional<HttpResponse> Screen(const HttpRequest& head) = 0;

  // The response to a request that the server turns away. `head` has as much as was read.
  virtual HttpResponse Refuse(const HttpRequest& head, int status, std::string_view message) = 0;

  // The server has given up delivering a response.
  virtual void ReportDrop(std::string_view request_id, std::string_view reason) = 0;

  // Asked once, when the server starts.
  virtual OutputMeterFactory OutputMeters() = 0;
};

}  // namespace nybble::net

#endif  // NYBBLE_ROUTER_NET_EXCHANGE_H_
