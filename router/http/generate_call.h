// Runs a generation for an HTTP client, in any dialect.
#ifndef NYBBLE_ROUTER_HTTP_GENERATE_CALL_H_
#define NYBBLE_ROUTER_HTTP_GENERATE_CALL_H_

#include <memory>
#include <string>
#include <vector>

#include "router/api/engine.h"
#include "router/api/events.h"
#include "router/api/generation.h"
#include "router/api/request.h"
#include "router/http/errors.h"
#include "router/http/exchange.h"
#include "router/json/writer.h"

namespace nybble {

// Writes the answer to one request, either whole or as events.
class AnswerFormat {
 public:
  virtual ~AnswerFormat() = default;

  virtual HttpResponse Whole(std::vector<ChoiceEvents> choices, const Timings& timings) = 0;

  virtual HttpHeaders StreamHeaders() const { return {}; }
  virtual void AppendEvents(TokenEvent event, std::string& events) = 0;
};

// Appends one server-sent event, a JSON object whose members `write(json)` writes.
void AppendJsonEvent(std::string& events, auto write) {
  events += "data: ";
  JsonWriter json(events);
  json.Object([&] { write(json); });
  events += "\n\n";
}

struct GenerateCall {
  Dialect dialect = Dialect::kTgi;
  std::vector<RawRequest> requests;  // One for each prompt.
  bool stream = false;
  std::unique_ptr<AnswerFormat> format;
};

// A stream starts only once the Engine has accepted the request, so a refusal has its own status.
// So has `read_error`, from reading the request, unless it is OK.
void StartCall(GenerateCall call, const absl::Status& read_error, RequestContext context,
               Engine& engine, const std::shared_ptr<Exchange>& exchange);

}  // namespace nybble

#endif  // NYBBLE_ROUTER_HTTP_GENERATE_CALL_H_
