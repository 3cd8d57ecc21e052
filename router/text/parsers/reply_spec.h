// What one chat's answer may hold, which its parser and its grammar must agree on.

#ifndef NYBBLE_ROUTER_TEXT_PARSERS_REPLY_SPEC_H_
#define NYBBLE_ROUTER_TEXT_PARSERS_REPLY_SPEC_H_

#include <algorithm>
#include <string>
#include <vector>

#include "common/base/token_id.h"
#include "router/text/parsers/chat_format.h"
#include "router/text/parsers/tool_spec.h"

namespace nybble::parsers {

// A special token that a format spells, such as Mistral's [TOOL_CALLS]. The parser and the grammar
// both take it for its name, so they work alike whether or not a tokenizer has it.
struct Marker {
  TokenId id = 0;
  std::string name;
};

// Where the prompt leaves the model.
enum class ReplyStart {
  kFresh,           // It may reason first.
  kInReasoning,     // The prompt has opened the reasoning,
  kAfterReasoning,  // or has closed it too.
  kInText,          // It continues a message.
};

struct ReplySpec {
  // For the parser, its `calls` are null unless there are `tools`. For the grammar, `calls` without
  // `tools` keep the text from beginning one.
  ChatFormat format;
  std::vector<Marker> markers;
  ReplyStart start = ReplyStart::kFresh;
  bool continues_message = false;  // Then white space at the start of the reasoning is part of it.

  std::vector<ToolSpec> tools;  // Those that may be called.
  bool requires_call = false;
  bool allows_several_calls = true;

  // A client's constraint holds the text. It is then passed on exactly, and no call follows it.
  bool is_constrained = false;
  bool separates_reasoning = true;  // Else reasoning and its markers count as text.
  bool limits_reasoning = false;    // A budget, which knows only the end marker as its end.

  bool IsMarker(TokenId id) const { return std::ranges::count(markers, id, &Marker::id) > 0; }
};

}  // namespace nybble::parsers

#endif  // NYBBLE_ROUTER_TEXT_PARSERS_REPLY_SPEC_H_
