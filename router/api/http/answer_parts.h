// An answer as a list of parts, which is how the Messages and Responses APIs show it.

#ifndef NYBBLE_ROUTER_API_HTTP_ANSWER_PARTS_H_
#define NYBBLE_ROUTER_API_HTTP_ANSWER_PARTS_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "router/api/http/generate_call.h"
#include "router/engine/events.h"

namespace nybble::http_api {

struct AnswerPart {
  enum class Kind { kReasoning, kText, kCall };

  Kind kind = Kind::kText;
  std::string text;     // Of a call, its arguments.
  std::string call_id;  // These two only of a call.
  std::string name;
  bool is_cut = false;  // The limit of tokens ended it.
};

// The parts of a whole answer. One that ends by itself without a call has a text, if only an empty
// one. A call that was cut is not among them.
std::vector<AnswerPart> PartsOf(const engine::GenerationSummary& summary);

// Turns the events of one choice into the same parts, each opened, extended and closed in turn. A
// call that is cut is never closed, since agents run a call as soon as it is.
class PartsFormat : public AnswerFormat {
 public:
  void AppendEvents(engine::TokenEvent event, std::string& events) final;

 private:
  // Each of these appends to `events`. The `text` of a part is what it has had so far.
  virtual void Begin(const engine::TokenEvent& first, std::string& events) = 0;
  virtual void Open(const AnswerPart& part, std::string& events) = 0;
  virtual void Extend(const AnswerPart& part, std::string_view text, std::string& events) = 0;
  virtual void Close(const AnswerPart& part, std::string& events) = 0;
  virtual void End(const engine::GenerationSummary& summary, std::string& events) = 0;

  void MoveOnTo(AnswerPart part, std::string& events);
  void Add(AnswerPart::Kind kind, std::string_view text, std::string& events);
  void CloseOpenPart(std::string& events);

  std::optional<AnswerPart> open_;
};

}  // namespace nybble::http_api

#endif  // NYBBLE_ROUTER_API_HTTP_ANSWER_PARTS_H_
