// Gives a chat's messages and tools the form that its template expects.

#ifndef NYBBLE_ROUTER_TEXT_CHAT_HISTORY_H_
#define NYBBLE_ROUTER_TEXT_CHAT_HISTORY_H_

#include <cstddef>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/json.h"
#include "router/text/chat/chat.h"
#include "router/text/jinja/text.h"
#include "router/text/parsers/chat_format.h"

namespace nybble::chat {

// What a template leaves out of the prompt or refuses, and so has to be given in another form.
struct Omissions {
  bool tools = false;
  bool calls = false;
  bool later_system = false;   // A system message that is not the first message.
  bool interruptions = false;  // A user's message before the assistant has answered the last one.
};

// The variables `messages` and `tools`, as transformers' users give them.
struct History {
  Json messages = Json::array();
  Json tools;  // Null if there are none.
  // The contents, by their message's index, that hold markers which are to be tokens.
  std::vector<std::pair<size_t, jinja::Text>> marked_contents;
};

// Takes the messages and tools of `chat`. An error names the field whose JSON is at fault. `tags`
// are those of TurnMarkers.
absl::StatusOr<History> MakeHistory(Chat& chat, const parsers::ChatFormat& format,
                                    Omissions omissions, std::span<const std::string> tags);

// The schema of the tool that has `index` among its chat's.
absl::StatusOr<Json> ReadSchema(const Tool& tool, size_t index);

}  // namespace nybble::chat

#endif  // NYBBLE_ROUTER_TEXT_CHAT_HISTORY_H_
