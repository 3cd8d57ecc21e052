// Writes calls as a model would have, for templates that leave them out of a history.

#ifndef NYBBLE_ROUTER_TEXT_PARSERS_CALL_WRITER_H_
#define NYBBLE_ROUTER_TEXT_PARSERS_CALL_WRITER_H_

#include <span>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "common/base/json.h"
#include "router/text/parsers/chat_format.h"

namespace nybble::parsers {

struct WrittenCall {
  std::string_view name;
  const Json* arguments = nullptr;  // An object.
};

// Takes each next part of the text. Only markup is the format's own, and may spell special tokens.
using TextSink = absl::FunctionRef<void(std::string_view part, bool is_markup)>;

// There is at least one call, and no more if the format has no separator.
void WriteCalls(const CallFormat& format, std::span<const WrittenCall> calls, TextSink write);

}  // namespace nybble::parsers

#endif  // NYBBLE_ROUTER_TEXT_PARSERS_CALL_WRITER_H_
