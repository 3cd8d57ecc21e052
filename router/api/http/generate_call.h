// Runs a generation for an HTTP client, in any dialect.
#ifndef NYBBLE_ROUTER_API_HTTP_GENERATE_CALL_H_
#define NYBBLE_ROUTER_API_HTTP_GENERATE_CALL_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/base/json_writer.h"
#include "router/api/http/errors.h"
#include "router/engine/engine.h"
#include "router/engine/events.h"
#include "router/engine/generation.h"
#include "router/engine/request.h"
#include "router/net/exchange.h"

namespace nybble::http_api {

// Writes the answer to one request, either whole or as events.
class AnswerFormat {
 public:
  virtual ~AnswerFormat() = default;

  virtual net::HttpResponse Whole(std::vector<engine::ChoiceEvents> choices,
                                  const engine::Timings& timings) = 0;

  virtual net::HttpHeaders StreamHeaders() const { return {}; }
  virtual void AppendEvents(engine::TokenEvent event, std::string& events) = 0;

  // Ends a stream that has failed, by default with the body of ErrorResponse as an event.
  virtual void AppendError(Dialect dialect, const absl::Status& error, std::string& events);
};

// `prefix` and 32 hexadecimal digits.
std::string RandomId(std::string_view prefix);

// Appends one server-sent event, a JSON object whose members `write(json)` writes.
void AppendJsonEvent(std::string& events, auto write) {
  events += "data: ";
  JsonWriter json(events);
  json.Object([&] { write(json); });
  events += "\n\n";
}

// The same for an event that is named by its type, which is also its first member.
void AppendTypedEvent(std::string& events, std::string_view type, auto write) {
  absl::StrAppend(&events, "event: ", type, "\n");
  AppendJsonEvent(events, [&](JsonWriter& json) {
    json.Member("type", type);
    write(json);
  });
}

struct GenerateCall {
  Dialect dialect = Dialect::kTgi;
  std::vector<engine::RawRequest> requests;  // One for each prompt.
  bool stream = false;
  bool repeats_prompt = false;  // Each choice's text begins with the prompt's.
  std::unique_ptr<AnswerFormat> format;
};

// A stream starts only once the Engine has accepted the request, so a refusal has its own status.
// So has `read_error`, from reading the request, unless it is OK.
void StartCall(GenerateCall call, const absl::Status& read_error, engine::RequestContext context,
               engine::Engine& engine, const std::shared_ptr<net::Exchange>& exchange);

}  // namespace nybble::http_api

#endif  // NYBBLE_ROUTER_API_HTTP_GENERATE_CALL_H_
