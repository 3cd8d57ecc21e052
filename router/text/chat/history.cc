#include "router/text/chat/history.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "router/text/chat/turn_order.h"
#include "router/text/parsers/call_writer.h"

namespace nybble::chat {
namespace {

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

// `content`, in which each of `tags` may become a token.
jinja::Text WithTags(std::string_view content, std::span<const std::string> tags) {
  jinja::Text text;
  size_t written = 0;
  for (size_t at = content.find('<'); at != std::string_view::npos;
       at = content.find('<', std::max(at + 1, written))) {
    const auto tag = std::ranges::find_if(
        tags, [&](const std::string& name) { return content.substr(at).starts_with(name); });
    if (tag == tags.end()) continue;
    text.Append({.bytes = content.substr(written, at - written)});
    text.Append({.bytes = *tag, .is_authored = true});
    written = at + tag->size();
  }
  text.Append({.bytes = content.substr(written)});
  return text;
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
  HistoryWriter(const parsers::ChatFormat& format, Omissions omissions,
                std::span<const std::string> tags)
      : format_(format), omissions_(omissions), tags_(tags) {}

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
    jinja::Text text = message.role == "tool" ? jinja::Text(std::move(message.content))
                                              : WithTags(message.content, tags_);
    if (describes_tools) DescribeTools(text);
    if (writes_calls) WriteCallsAsText(entry, text);
    if (!text.authored().empty()) {
      history_.marked_contents.emplace_back(history_.messages.size(), text);
    }
    Json& object = history_.messages.emplace_back();
    object["role"] = std::move(message.role);
    object["content"] = std::move(text).TakeBytes();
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
  std::span<const std::string> tags_;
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
                                    Omissions omissions, std::span<const std::string> tags) {
  HistoryWriter writer(format, omissions, tags);
  if (chat.tool_choice.mode != ToolChoice::Mode::kNone) {
    ABSL_RETURN_IF_ERROR(writer.AddTools(std::move(chat.tools)));
  }
  ABSL_ASSIGN_OR_RETURN(std::vector<Entry> entries,
                        ArrangeTurns(std::move(chat.messages), format.calls, omissions));
  writer.AddMessages(std::move(entries));
  return std::move(writer).Take();
}

}  // namespace nybble::chat
