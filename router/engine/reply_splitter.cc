#include "router/engine/reply_splitter.h"

#include <cstdint>
#include <random>

#include "absl/strings/str_format.h"

namespace nybble::engine {
namespace {

std::string NewCallId() {
  thread_local std::mt19937_64 random{uint64_t{std::random_device()()} << 32 |
                                      std::random_device()()};
  return absl::StrFormat("call_%016x%08x", random(), static_cast<uint32_t>(random()));
}

}  // namespace

std::string ReplySplitter::Push(std::string_view decoded, bool is_last, TokenEvent& event,
                                GenerationSummary& summary) {
  const bool was_in_reasoning = parser_.is_in_reasoning();
  parsers::ReplyPieces pieces;
  parser_.Push(decoded, pieces);
  if (is_last) parser_.Finish(pieces);

  // Reasoning comes first, so this also counts the tokens that spelled its opening.
  if (was_in_reasoning || parser_.is_in_reasoning()) summary.reasoning_tokens = event.index;
  summary.reasoning += pieces.reasoning;
  event.reasoning = std::move(pieces.reasoning);

  for (parsers::CallPiece& parsed : pieces.calls) {
    ToolCallPiece piece{.arguments = std::move(parsed.arguments), .ends_call = parsed.ends_call};
    if (!parsed.name.empty()) {
      ++calls_;
      open_call_ = {.id = NewCallId(), .name = std::move(parsed.name)};
      piece.id = open_call_.id;
      piece.name = open_call_.name;
    }
    piece.index = calls_ - 1;
    open_call_.arguments += piece.arguments;
    if (piece.ends_call) summary.tool_calls.push_back(std::exchange(open_call_, {}));
    event.calls.push_back(std::move(piece));
  }
  return std::move(pieces.text);
}

}  // namespace nybble::engine
