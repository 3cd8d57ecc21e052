#include "router/text/chat/turn_order.h"

#include <string>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace nybble::chat {
namespace {

absl::StatusOr<Json> ReadArguments(const ToolCall& call, size_t message, size_t index) {
  const std::string_view text = absl::StripAsciiWhitespace(call.arguments);
  if (text.empty() || text == "null") return Json::object();
  return ParseRequestJson(
      text, absl::StrCat("`messages[", message, "].tool_calls[", index, "].arguments`"));
}

// Ties the results that follow the entry `caller` to its calls: by id, and else in order.
void LinkResults(std::vector<Entry>& entries, size_t caller) {
  std::vector<ToolCall>& calls = entries[caller].message.tool_calls;
  absl::flat_hash_map<std::string_view, std::vector<size_t>> unanswered;  // The first is last.
  for (size_t i = calls.size(); i-- > 0;) {
    if (calls[i].id.empty()) calls[i].id = absl::StrCat("call_", caller, "_", i);
    unanswered[calls[i].id].push_back(i);
  }
  for (size_t i = 0; caller + 1 + i < entries.size(); ++i) {
    Entry& entry = entries[caller + 1 + i];
    ChatMessage& result = entry.message;
    if (result.role != "tool") break;
    if (result.tool_call_id.value_or("").empty() && i < calls.size()) {
      result.tool_call_id = calls[i].id;
    }
    const auto waiting = unanswered.find(result.tool_call_id.value_or(""));
    if (waiting == unanswered.end() || waiting->second.empty()) continue;
    entry.answers_to = waiting->second.back();
    waiting->second.pop_back();
    if (!result.name) result.name = calls[*entry.answers_to].name;
  }
}

// For formats whose turn has one call: each call becomes a message, which its result follows.
std::vector<Entry> OneCallATime(std::vector<Entry> entries) {
  std::vector<Entry> turns;
  for (size_t next = 0; next < entries.size();) {
    Entry& caller = entries[next++];
    if (caller.arguments.size() < 2) {
      turns.push_back(std::move(caller));
      continue;
    }
    std::vector<ToolCall> calls = std::exchange(caller.message.tool_calls, {});
    std::vector<Entry*> results(calls.size());
    std::vector<Entry*> strays;
    for (; next < entries.size() && entries[next].message.role == "tool"; ++next) {
      Entry& result = entries[next];
      (result.answers_to ? results[*result.answers_to] : strays.emplace_back()) = &result;
    }
    for (size_t i = 0; i < calls.size(); ++i) {
      Entry& turn = turns.emplace_back();
      turn.message = std::exchange(caller.message, {.role = "assistant"});
      turn.message.tool_calls.push_back(std::move(calls[i]));
      turn.arguments.push_back(std::move(caller.arguments[i]));
      if (results[i] != nullptr) turns.push_back(std::move(*results[i]));
    }
    for (Entry* stray : strays) turns.push_back(std::move(*stray));
  }
  return turns;
}

void AppendParagraph(std::string& text, std::string_view paragraph) {
  absl::StrAppend(&text, text.empty() || paragraph.empty() ? "" : "\n\n", paragraph);
}

// System messages at the start are joined. A later one joins the user's message or the result at
// its place: as a turn of its own, it would make templates drop the reasoning before it.
std::vector<Entry> OneSystemMessage(std::vector<Entry> entries) {
  const auto takes_note = [](const ChatMessage& message) {
    return message.role == "user" || message.role == "tool";
  };
  std::vector<Entry> turns;
  std::string waiting;  // Notes that follow the assistant's turn.
  for (Entry& entry : entries) {
    ChatMessage& message = entry.message;
    if (message.role != "system" || turns.empty()) {
      if (takes_note(message) && !waiting.empty()) {
        AppendParagraph(waiting, message.content);
        message.content = std::exchange(waiting, {});
      }
      turns.push_back(std::move(entry));
    } else if (ChatMessage& last = turns.back().message; last.role == "system") {
      AppendParagraph(last.content, message.content);
    } else {
      AppendParagraph(takes_note(last) ? last.content : waiting,
                      absl::StrCat("<system-reminder>\n", message.content, "\n</system-reminder>"));
    }
  }
  if (!waiting.empty()) turns.push_back({.message = {"user", std::move(waiting)}});
  return turns;
}

// A user's messages in a row are joined. After a result, the assistant is given a word that ends
// its turn, because within the result the user's words would pass for the tool's.
std::vector<Entry> WithoutInterruptions(std::vector<Entry> entries) {
  std::vector<Entry> turns;
  for (Entry& entry : entries) {
    const auto follows = [&](std::string_view role) {
      return entry.message.role == "user" && !turns.empty() && turns.back().message.role == role;
    };
    if (follows("user")) {
      AppendParagraph(turns.back().message.content, entry.message.content);
      continue;
    }
    if (follows("tool")) turns.push_back({.message = {"assistant", "Noted."}});
    turns.push_back(std::move(entry));
  }
  return turns;
}

}  // namespace

absl::StatusOr<std::vector<Entry>> ArrangeTurns(std::vector<ChatMessage> messages,
                                                const parsers::CallFormat* format,
                                                Omissions omissions) {
  std::vector<Entry> entries;
  for (ChatMessage& message : messages) {
    std::vector<Json> arguments;
    for (const ToolCall& call : message.tool_calls) {
      ABSL_ASSIGN_OR_RETURN(Json object, ReadArguments(call, entries.size(), arguments.size()));
      arguments.push_back(std::move(object));
    }
    entries.push_back({.message = std::move(message), .arguments = std::move(arguments)});
  }
  if (omissions.later_system) entries = OneSystemMessage(std::move(entries));
  if (omissions.interruptions) entries = WithoutInterruptions(std::move(entries));
  for (size_t i = 0; i < entries.size(); ++i) {
    if (!entries[i].arguments.empty()) LinkResults(entries, i);
  }
  if (format == nullptr || format->separator) return entries;
  return OneCallATime(std::move(entries));
}

}  // namespace nybble::chat
