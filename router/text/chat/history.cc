#include "router/text/chat/history.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "router/text/parsers/call_writer.h"

namespace nybble::chat {
namespace {

// A message, with what is known of it only from the others.
struct Entry {
  ChatMessage message;
  std::vector<Json> arguments;       // Of each call.
  std::optional<size_t> answers_to;  // For a result: its call's index in the message before.
};

// Mistral's templates demand nine letters and digits. The same id must always give the same, or no
// prefix would stay cached.
std::string ShortId(std::string_view id) {
  constexpr size_t kSize = 9;
  constexpr std::string_view kDigits =
      "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  if (id.size() == kSize && std::ranges::all_of(id, absl::ascii_isalnum)) return std::string(id);
  uint64_t hash = 0xCBF29CE484222325;  // FNV-1a.
  for (const char byte : id) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001B3;
  std::string short_id;
  for (; short_id.size() < kSize; hash /= kDigits.size())
    short_id += kDigits[hash % kDigits.size()];
  return short_id;
}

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

absl::StatusOr<std::vector<Entry>> ReadEntries(std::vector<ChatMessage> messages,
                                               const parsers::CallFormat* format) {
  std::vector<Entry> entries;
  for (ChatMessage& message : messages) {
    std::vector<Json> arguments;
    for (const ToolCall& call : message.tool_calls) {
      ABSL_ASSIGN_OR_RETURN(Json object, ReadArguments(call, entries.size(), arguments.size()));
      arguments.push_back(std::move(object));
    }
    entries.push_back({.message = std::move(message), .arguments = std::move(arguments)});
  }
  for (size_t i = 0; i < entries.size(); ++i) {
    if (!entries[i].arguments.empty()) LinkResults(entries, i);
  }
  if (format == nullptr || format->separator) return entries;
  return OneCallATime(std::move(entries));
}

void AppendCalls(const parsers::CallFormat& format, std::span<const parsers::WrittenCall> calls,
                 jinja::Text& text) {
  parsers::WriteCalls(format, calls, [&](std::string_view part, bool is_markup) {
    if (!part.empty()) text.Append({.bytes = part, .is_authored = is_markup});
  });
}

Json FunctionObject(Json function) {
  Json object = Json::object();
  object["type"] = "function";
  object["function"] = std::move(function);
  return object;
}

class HistoryWriter {
 public:
  HistoryWriter(const parsers::ChatFormat& format, Omissions omissions)
      : format_(format), omissions_(omissions) {}

  absl::Status AddTools(std::vector<Tool> tools) {
    for (size_t i = 0; i < tools.size(); ++i) {
      Json function = Json::object();
      function["name"] = std::move(tools[i].name);
      function["description"] = std::move(tools[i].description);
      ABSL_ASSIGN_OR_RETURN(function["parameters"], ReadSchema(tools[i], i));
      if (tools[i].listed) history_.tools.push_back(FunctionObject(std::move(function)));
    }
    return absl::OkStatus();
  }

  // After the tools.
  void AddMessages(std::vector<Entry> entries) {
    const bool describes_tools = omissions_.tools && !history_.tools.is_null();
    if (describes_tools && entries.front().message.role != "system") {
      entries.insert(entries.begin(), Entry{.message = {.role = "system"}});
    }
    for (Entry& entry : entries) Add(entry, describes_tools && &entry == entries.data());
  }

  History Take() && { return std::move(history_); }

 private:
  std::string IdOf(std::string id) const {
    return format_.calls != nullptr && format_.calls->has_short_ids ? ShortId(id) : std::move(id);
  }

  void DescribeTools(jinja::Text& text) const {
    std::string words =
        absl::StrCat(text.bytes().empty() ? "" : "\n\n",
                     "You can call these tools, whose results you will be given:\n");
    for (const Json& tool : history_.tools)
      absl::StrAppend(&words, tool.at("function").dump(), "\n");
    words += "\nTo call one, answer in this form:\n";
    text.Append({.bytes = words});
    const Json arguments = {{"argument_name", "value"}};
    AppendCalls(*format_.calls, {{{.name = "tool_name", .arguments = &arguments}}}, text);
  }

  void WriteCallsAsText(const Entry& entry, jinja::Text& text) const {
    std::vector<parsers::WrittenCall> calls;
    for (const ToolCall& call : entry.message.tool_calls) {
      calls.push_back({.name = call.name, .arguments = &entry.arguments[calls.size()]});
    }
    if (!text.bytes().empty()) text.Append({.bytes = "\n"});
    AppendCalls(*format_.calls, calls, text);
  }

  Json CallObjects(Entry& entry) const {
    Json calls = Json::array();
    for (ToolCall& call : entry.message.tool_calls) {
      Json function = Json::object();
      function["name"] = std::move(call.name);
      function["arguments"] = std::move(entry.arguments[calls.size()]);
      calls.emplace_back(FunctionObject(std::move(function)))["id"] = IdOf(std::move(call.id));
    }
    return calls;
  }

  void Add(Entry& entry, bool describes_tools) {
    ChatMessage& message = entry.message;
    const bool writes_calls = !message.tool_calls.empty() && omissions_.calls;
    const bool passes_calls = !message.tool_calls.empty() && !omissions_.calls;
    if (passes_calls && format_.calls != nullptr && format_.calls->preface_is_reasoning &&
        !message.content.empty()) {
      const std::string thought = message.reasoning.value_or("");
      message.reasoning =
          absl::StrCat(thought, thought.empty() ? "" : "\n\n", std::exchange(message.content, {}));
    }
    if (describes_tools || writes_calls) {
      jinja::Text text(std::move(message.content));
      if (describes_tools) DescribeTools(text);
      if (writes_calls) WriteCallsAsText(entry, text);
      message.content = text.bytes();
      history_.marked_contents.emplace_back(history_.messages.size(), std::move(text));
    }
    Json& object = history_.messages.emplace_back();
    object["role"] = std::move(message.role);
    object["content"] = std::move(message.content);
    if (message.name) object["name"] = *std::move(message.name);
    if (message.reasoning) {
      if (format_.reasoning != nullptr && !format_.reasoning->history_key.empty()) {
        object[format_.reasoning->history_key] = *message.reasoning;
      }
      object["reasoning_content"] = *std::move(message.reasoning);
    }
    if (message.tool_call_id) object["tool_call_id"] = IdOf(*std::move(message.tool_call_id));
    if (passes_calls) object["tool_calls"] = CallObjects(entry);
  }

  const parsers::ChatFormat& format_;
  Omissions omissions_;
  History history_;
};

}  // namespace

absl::StatusOr<Json> ReadSchema(const Tool& tool, size_t index) {
  Json schema = Json::object();
  if (!tool.parameters.empty()) {
    ABSL_ASSIGN_OR_RETURN(
        schema, ParseRequestJson(tool.parameters, absl::StrCat("`tools[", index, "].parameters`")));
  }
  if (schema.empty()) schema = {{"type", "object"}, {"properties", Json::object()}};
  return schema;
}

absl::StatusOr<History> MakeHistory(Chat& chat, const parsers::ChatFormat& format,
                                    Omissions omissions) {
  HistoryWriter writer(format, omissions);
  if (chat.tool_choice.mode != ToolChoice::Mode::kNone) {
    ABSL_RETURN_IF_ERROR(writer.AddTools(std::move(chat.tools)));
  }
  ABSL_ASSIGN_OR_RETURN(std::vector<Entry> entries,
                        ReadEntries(std::move(chat.messages), format.calls));
  writer.AddMessages(std::move(entries));
  return std::move(writer).Take();
}

}  // namespace nybble::chat
