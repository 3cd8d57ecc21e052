#include "router/engine/truncation.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "router/text/tokenizer/unicode.h"

namespace nybble::engine {
namespace {

// The first of the attempts [0, count) that fits, where each is shorter than the one before.
absl::StatusOr<IdsIfFitting> FirstThatFits(
    size_t count, absl::FunctionRef<absl::StatusOr<IdsIfFitting>(size_t)> attempt) {
  IdsIfFitting best;
  for (size_t low = 0, high = count; low < high;) {
    const size_t middle = low + (high - low) / 2;
    ABSL_ASSIGN_OR_RETURN(IdsIfFitting ids, attempt(middle));
    if (ids) {
      best = std::move(ids);
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return best;
}

// `chat` without its messages [start, stop).
chat::Chat WithoutMessages(chat::Chat chat, size_t start, size_t stop) {
  chat.messages.erase(chat.messages.begin() + start, chat.messages.begin() + stop);
  return chat;
}

// Keeps the last `bytes`, or up to a character more, of each content from message `first` on.
chat::Chat WithEndsOnly(chat::Chat chat, size_t first, size_t bytes) {
  for (chat::ChatMessage& message : std::span(chat.messages).subspan(first)) {
    std::string& text = message.content;
    size_t cut = text.size() - std::min(bytes, text.size());
    while (cut > 0 && text::IsContinuationByte(text[cut])) --cut;
    text.erase(0, cut);
  }
  return chat;
}

}  // namespace

void TruncateIds(std::span<const TokenId> prefix, size_t count, std::vector<TokenId>& ids) {
  if (ids.size() <= count) return;
  const bool has_prefix = std::ranges::mismatch(prefix, ids).in1 == prefix.end();
  const size_t opening = has_prefix ? std::min(prefix.size(), count) : 0;
  ids.erase(ids.begin() + opening, ids.end() - (count - opening));
  ids.shrink_to_fit();
}

absl::StatusOr<IdsIfFitting> TruncateChat(
    const chat::Chat& chat, absl::FunctionRef<absl::StatusOr<IdsIfFitting>(chat::Chat)> encode) {
  ABSL_ASSIGN_OR_RETURN(IdsIfFitting ids, encode(chat));
  if (ids) return ids;

  const std::vector<chat::ChatMessage>& messages = chat.messages;
  const auto is_system = [](const chat::ChatMessage& message) {
    return message.role == "system" || message.role == "developer";
  };
  const size_t first = std::ranges::find_if_not(messages, is_system) - messages.begin();
  std::vector<size_t> turns;  // Where each starts, but for the oldest.
  for (size_t i = first + 1; i < messages.size(); ++i) {
    if (messages[i].role == "user") turns.push_back(i);
  }
  ABSL_ASSIGN_OR_RETURN(ids, FirstThatFits(turns.size(), [&](size_t turn) {
                          return encode(WithoutMessages(chat, first, turns[turn]));
                        }));
  if (ids) return ids;

  const chat::Chat last_turn = WithoutMessages(chat, first, turns.empty() ? first : turns.back());
  size_t longest = 0;
  for (const chat::ChatMessage& message : std::span(last_turn.messages).subspan(first)) {
    longest = std::max(longest, message.content.size());
  }
  return FirstThatFits(
      longest, [&](size_t cut) { return encode(WithEndsOnly(last_turn, first, longest - cut)); });
}

}  // namespace nybble::engine
