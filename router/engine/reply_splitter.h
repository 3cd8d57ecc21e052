// Sorts a chat's output into the parts of its events and of its summary.

#ifndef NYBBLE_ROUTER_ENGINE_REPLY_SPLITTER_H_
#define NYBBLE_ROUTER_ENGINE_REPLY_SPLITTER_H_

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "common/base/token_id.h"
#include "router/engine/events.h"
#include "router/text/parsers/reply_parser.h"

namespace nybble::engine {

class ReplySplitter {
 public:
  explicit ReplySplitter(std::shared_ptr<const parsers::ReplySpec> spec)
      : parser_(std::move(spec)) {}

  // Whether this special token counts by its name.
  bool IsMarker(TokenId id) const { return parser_.spec().IsMarker(id); }

  // Takes what one token has decoded to. Puts reasoning and calls into `event` and `summary`, and
  // returns the rest, the answer's text.
  std::string Push(std::string_view decoded, bool is_last, TokenEvent& event,
                   GenerationSummary& summary);

  bool has_calls() const { return calls_ > 0; }
  bool is_in_call() const { return parser_.is_in_call(); }

 private:
  parsers::ReplyParser parser_;
  int calls_ = 0;  // That have begun.
  chat::ToolCall open_call_;
};

}  // namespace nybble::engine

#endif  // NYBBLE_ROUTER_ENGINE_REPLY_SPLITTER_H_
