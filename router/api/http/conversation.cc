#include "router/api/http/conversation.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace nybble::http_api {
namespace {

constexpr std::string_view kBetweenMessages = "\n\n";

}  // namespace

void AppendText(std::string& joined, std::string_view text, std::string_view separator) {
  if (!joined.empty() && !text.empty()) joined += separator;
  joined += text;
}

void Conversation::AddSystem(std::string_view text) {
  if (text.empty()) return;
  if (messages_.empty() || EndsWith("system")) {
    AppendText(Turn("system").content, text, kBetweenMessages);
  } else {
    AddReminder(absl::StrCat(kReminderTag, "\n", text, "\n</system-reminder>"));
  }
}

void Conversation::AddUser(std::string_view text) {
  std::string& content = Turn("user").content;
  AppendText(content, std::exchange(held_reminders_, {}), kBetweenMessages);
  AppendText(content, text, kBetweenMessages);
}

void Conversation::AddResult(std::string call_id, std::string text) {
  AppendText(text, std::exchange(held_reminders_, {}), kBetweenMessages);
  messages_.push_back(
      {.role = "tool", .content = std::move(text), .tool_call_id = std::move(call_id)});
}

void Conversation::AddReminder(std::string_view text) {
  const bool has_place = EndsWith("user") || EndsWith("tool");
  AppendText(has_place ? messages_.back().content : held_reminders_, text, kBetweenMessages);
}

std::vector<chat::ChatMessage> Conversation::Finish() && {
  if (!held_reminders_.empty()) AddUser("");
  return std::move(messages_);
}

bool Conversation::EndsWith(std::string_view role) const {
  return !messages_.empty() && messages_.back().role == role;
}

chat::ChatMessage& Conversation::Turn(std::string_view role) {
  if (!EndsWith(role)) messages_.push_back({.role = std::string(role)});
  return messages_.back();
}

}  // namespace nybble::http_api
