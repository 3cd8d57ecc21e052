// Folds the blocks or items of an agent's history into turns that any chat template takes.

#ifndef NYBBLE_ROUTER_API_HTTP_CONVERSATION_H_
#define NYBBLE_ROUTER_API_HTTP_CONVERSATION_H_

#include <string>
#include <string_view>
#include <vector>

#include "router/text/chat/chat.h"

namespace nybble::http_api {

// Stands in a tool's result for what is not text. The model asked for that result, and an agent
// sends it again with every later turn, so refusing it would end the session for good.
inline constexpr std::string_view kMediaLeftOut =
    "[A picture or file was left out here, since you can read only text.]";

// The tag in which Claude Code sets its own notes apart within a turn.
inline constexpr std::string_view kReminderTag = "<system-reminder>";

// Appends `text` to `joined`, with `separator` between them if neither is empty.
void AppendText(std::string& joined, std::string_view text, std::string_view separator = "\n");

// Many templates take one system message, at the start, and turns that alternate. So neighbours of
// one role are joined. Nothing moves towards the start, which keeps the prompt of a history a
// prefix of that of a longer one, and so in the cache.
class Conversation {
 public:
  // After the start, a system's text becomes a reminder.
  void AddSystem(std::string_view text);
  void AddUser(std::string_view text);
  void AddResult(std::string call_id, std::string text);

  // Text that is not the user's. It joins the user's turn or the result at its place. As a turn of
  // its own, it would make many templates drop the reasoning before it.
  void AddReminder(std::string_view text);

  // The assistant's turn at the end, which is begun if there is none.
  chat::ChatMessage& AssistantTurn() { return Turn("assistant"); }

  std::vector<chat::ChatMessage> Finish() &&;

 private:
  bool EndsWith(std::string_view role) const;
  chat::ChatMessage& Turn(std::string_view role);

  std::vector<chat::ChatMessage> messages_;
  std::string held_reminders_;  // Those after the assistant's turn, which wait for what follows it.
};

}  // namespace nybble::http_api

#endif  // NYBBLE_ROUTER_API_HTTP_CONVERSATION_H_
