// The input is three bytes that choose the formats, the options and a chunk size, and then a
// model's answer.
#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/log/check.h"
#include "router/text/parsers/reply_parser.h"
#include "router/text/tokenizer/unicode.h"

namespace nybble::parsers {
namespace {

std::shared_ptr<const ReplySpec> MakeSpec(uint8_t formats, uint8_t options) {
  static const Json kSchema = Json::parse(R"({"type": "object", "additionalProperties": {},
      "properties": {"s": {"type": "string"}, "n": {"type": "number"}, "e": {"enum": ["a", 1, " "]},
                     "p": {"type": "string", "pattern": "a+"}, "l": {"type": "array"}, "s>=": {},
                     "u": {"anyOf": [{"type": "string"}, {"type": "object"}, {"type": "null"}]}}})");
  ReplySpec spec{.continues_message = (options & 32) != 0,
                 .requires_call = (options & 4) != 0,
                 .is_constrained = (options & 8) != 0,
                 .separates_reasoning = (options & 16) == 0};
  if (const size_t calls = formats % 16; calls < CallFormats().size()) {
    spec.format.calls = &CallFormats()[calls];
    spec.tools = {{.name = "f", .schema = kSchema}, {.name = "f.g", .schema = Json::object()}};
  }
  if (const size_t reasoning = formats / 16; reasoning < ReasoningFormats().size()) {
    spec.format.reasoning = &ReasoningFormats()[reasoning];
    spec.start = static_cast<ReplyStart>(options % 4);
  }
  return std::make_shared<const ReplySpec>(std::move(spec));
}

bool IsUtf8(std::string_view bytes) { return text::ValidUtf8Size(bytes) == bytes.size(); }

void CheckIsObject(const std::string& json) {
  try {
    CHECK(Json::parse(json).is_object());
  } catch (const Json::out_of_range&) {
    return;  // A number such as 1e999 is JSON all the same.
  }
}

// Each piece must be valid UTF-8, and no part may follow a later one.
ReplyPieces Parse(const std::shared_ptr<const ReplySpec>& spec, std::string_view answer,
                  size_t chunk_bytes) {
  ReplyParser parser(spec);
  ReplyPieces joined;
  for (bool is_last = false; !is_last;) {
    size_t size = std::min(chunk_bytes, answer.size());
    while (size < answer.size() && text::IsContinuationByte(answer[size])) ++size;
    ReplyPieces pieces;
    parser.Push(Take(size, answer), pieces);
    is_last = answer.empty();
    if (is_last) parser.Finish(pieces);
    CHECK(IsUtf8(pieces.reasoning) && IsUtf8(pieces.text));
    CHECK(pieces.reasoning.empty() || (joined.text.empty() && joined.calls.empty()));
    CHECK(pieces.text.empty() || joined.calls.empty());
    joined.reasoning += pieces.reasoning;
    joined.text += pieces.text;
    for (const CallPiece& piece : pieces.calls) {
      CHECK(IsUtf8(piece.arguments));
      CHECK_EQ(!piece.name.empty(), joined.calls.empty() || joined.calls.back().ends_call);
      if (!piece.name.empty()) joined.calls.push_back({.name = piece.name});
      joined.calls.back().arguments += piece.arguments;
      joined.calls.back().ends_call = piece.ends_call;
    }
  }
  CHECK(joined.calls.empty() || joined.calls.back().ends_call || parser.is_in_call());
  return joined;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size < 3) return 0;
  const std::shared_ptr<const ReplySpec> spec = MakeSpec(data[0], data[1]);
  std::string_view answer(reinterpret_cast<const char*>(data) + 3, size - 3);
  answer = answer.substr(0, text::ValidUtf8Size(answer));
  const ReplyPieces whole = Parse(spec, answer, answer.size());
  const ReplyPieces cut = Parse(spec, answer, 1 + data[2] % 16);
  CHECK_EQ(whole.reasoning, cut.reasoning);
  CHECK_EQ(whole.text, cut.text);
  CHECK_EQ(whole.calls.size(), cut.calls.size());
  for (size_t i = 0; i < whole.calls.size(); ++i) {
    CHECK_EQ(whole.calls[i].name, cut.calls[i].name);
    CHECK_EQ(whole.calls[i].ends_call, cut.calls[i].ends_call);
    if (!whole.calls[i].ends_call) continue;
    CHECK_EQ(whole.calls[i].arguments, cut.calls[i].arguments);
    CheckIsObject(whole.calls[i].arguments);
  }
  return 0;
}

}  // namespace nybble::parsers
