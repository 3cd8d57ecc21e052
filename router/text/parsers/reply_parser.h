// Takes a chat's answer apart into reasoning, text and calls as it arrives.

#ifndef NYBBLE_ROUTER_TEXT_PARSERS_REPLY_PARSER_H_
#define NYBBLE_ROUTER_TEXT_PARSERS_REPLY_PARSER_H_

#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "router/text/parsers/reply_spec.h"
#include "router/text/parsers/scanning.h"
#include "router/text/parsers/tagged_reader.h"
#include "router/text/parsers/value_reader.h"

namespace nybble::parsers {

struct CallPiece {
  std::string name;       // Only in a call's first piece.
  std::string arguments;  // Those of a whole call join to a JSON object.
  bool ends_call = false;
};

// What some of the answer's text adds to each part. The parts come in this order.
struct ReplyPieces {
  std::string reasoning;
  std::string text;
  std::vector<CallPiece> calls;
};

// The joined pieces do not depend on how the answer is cut, and take time in proportion to it. It
// holds back only what may yet turn out to be a marker, and white space that may lie next to one.
// That white space is dropped, and an answer without markers comes out as it went in.
//
// Any text may be pushed. The grammar keeps a model from writing a malformed call, but should there
// be one, it gets no piece that ends it and the rest of the answer is dropped.
class ReplyParser {
 public:
  explicit ReplyParser(std::shared_ptr<const ReplySpec> spec);

  // `text` is valid UTF-8, with markers spelled out. Both append to `pieces`.
  void Push(std::string_view text, ReplyPieces& pieces);
  void Finish(ReplyPieces& pieces);

  const ReplySpec& spec() const { return *spec_; }
  bool is_in_reasoning() const { return state_ == State::kReasoning; }

  // Whether a call has begun, and its arguments have not ended.
  bool is_in_call() const {
    return state_ == State::kHead || state_ == State::kArguments || state_ == State::kMalformed;
  }

 private:
  enum class State {
    kGap,    // Between reasoning and constrained text.
    kStart,  // Where a part may begin.
    kReasoning,
    kText,
    kHead,  // From a call's trigger or separator to its arguments.
    kArguments,
    kAfterCall,
    kEnded,  // Only the calls' closer is left.
    kMalformed,
  };

  // Each consumes from `text`, and returns whether to go on rather than wait for more.
  bool Step(std::string_view& text, ReplyPieces& pieces);
  bool ReadStart(std::string_view& text, ReplyPieces& pieces);
  bool ReadProse(std::string_view& text, ReplyPieces& pieces);
  bool ReadHead(std::string_view& text, ReplyPieces& pieces);
  bool ReadArguments(std::string_view& text, ReplyPieces& pieces);
  bool ReadAfterCall(std::string_view& text);

  Scan ScanHead(std::string_view& text, const ToolSpec*& tool) const;
  Scan ScanHeader(std::string_view& text) const;

  // Passes on reasoning or text, but for the white space at its end.
  void Emit(std::string_view prose, ReplyPieces& pieces);
  // Drops the white space around a marker of reasoning, or passes both on as text.
  void PassReasoningMarker(std::string_view marker, ReplyPieces& pieces);

  std::shared_ptr<const ReplySpec> spec_;
  State state_ = State::kStart;
  std::string unread_;
  std::string space_;         // Held until it shows whether a marker follows.
  bool drops_space_ = false;  // Nothing else has followed the last marker.
  bool may_reason_ = false;

  const Opener* opener_ = nullptr;  // In kHead: that of the first call, or null for a later one.
  std::variant<ValueReader, TaggedReader> arguments_ = ValueReader(Notation::kJson);
  bool arguments_have_begun_ = false;
};

}  // namespace nybble::parsers

#endif  // NYBBLE_ROUTER_TEXT_PARSERS_REPLY_PARSER_H_
