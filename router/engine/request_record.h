// What is known of a request when it ends. It holds nothing of a prompt or an answer.
#ifndef NYBBLE_ROUTER_ENGINE_REQUEST_RECORD_H_
#define NYBBLE_ROUTER_ENGINE_REQUEST_RECORD_H_

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "router/engine/events.h"

namespace nybble::engine {

// What the transport knows of a request, for logs and traces.
struct RequestContext {
  std::string id;
  std::string route;
  std::string traceparent;  // W3C's headers, unchecked.
  std::string tracestate;
  std::string key_name;  // Of the caller's API key. Empty if the server has no keys.
};

// Cuts the headers to the sizes that W3C asks a server to keep, because spans hold on to them.
RequestContext MakeRequestContext(std::string id, std::string route, std::string_view traceparent,
                                  std::string_view tracestate);

struct RequestRecord {
  using Clock = std::chrono::steady_clock;

  RequestContext context;
  std::optional<FinishReason> finish_reason;  // Of the last choice to finish.
  absl::Status error;                         // Counts only without a `finish_reason`.

  std::string adapter_id;  // One of the server's, or empty.
  bool embeds = false;     // It asks for embeddings, and has no `finish_reason`.
  int choices = 0;
  int64_t prompt_tokens = 0;  // These four are over all choices.
  int64_t cached_tokens = 0;
  int64_t generated_tokens = 0;
  int64_t max_new_tokens = 0;

  Clock::time_point arrived = Clock::now();
  std::optional<Clock::time_point> queued;
  std::optional<Clock::time_point> started;
  Clock::time_point first_token;  // Both only with `generated_tokens`.
  Clock::time_point last_token;
  Clock::time_point ended;

  bool succeeded() const { return finish_reason.has_value() || (embeds && error.ok()); }

  // The finish reason, "embedded", or the error's code.
  std::string Outcome() const;
};

void LogRequest(const RequestRecord& record);

// Called on any thread, and must not block.
class RequestObserver {
 public:
  virtual ~RequestObserver() = default;

  // Seconds since the request arrived for a choice's first token, and else since the one before.
  virtual void OnToken(bool /*first*/, double /*seconds*/) {}
  virtual void OnEnd(const RequestRecord& record) = 0;

  // As Accounting reports them.
  virtual void OnRefusal(int /*status*/) {}
  virtual void OnDrop() {}
};

}  // namespace nybble::engine

#endif  // NYBBLE_ROUTER_ENGINE_REQUEST_RECORD_H_
