#include "router/api/anthropic/toolbox.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/json_writer.h"
#include "router/api/http/agent_fields.h"
#include "router/api/http/conversation.h"
#include "router/api/http/tool_fields.h"

namespace nybble::anthropic {
namespace {

using Mode = chat::ToolChoice::Mode;

// In the form that Claude Code's prompt announces.
std::string Describe(const chat::Tool& tool) {
  std::string text = "<functions>\n<function>";
  JsonWriter json(text);
  json.Object([&] {
    json.Member("description", tool.description);
    json.Member("name", tool.name);
    if (!tool.parameters.empty()) json.Key("parameters").Raw(tool.parameters);
  });
  return text + "</function>\n</functions>";
}

chat::ToolChoice ReadToolChoice(const JsonCursor& choice) {
  if (!choice.is_set()) return {};
  const std::string type = http_api::TypeOf(choice);
  if (type == "none") return {Mode::kNone};
  if (type == "any") return {Mode::kRequired};
  if (type == "tool") return {Mode::kNamed, choice["name"].Required().Or(std::string())};
  if (type != "auto") http_api::RefuseType(choice, "it may be auto, any, tool or none");
  return {};
}

}  // namespace

Toolbox::Toolbox(const JsonCursor& tools) {
  tools.ForEachItem([this](const JsonCursor& definition) {
    const size_t count = entries_.size();
    Entry* entry = Declare(definition);
    if (entry == nullptr) return;
    if (entries_.size() == count) definition["name"].Fail("is that of an earlier tool");
    const bool is_deferred = definition["defer_loading"].Or(false);
    entry->tool.listed = entry->is_described = entry->is_callable = !is_deferred;
  });
}

// A schema is written only once, so the prompt grows no faster than the request.
std::string Toolbox::Load(const JsonCursor& name) {
  Entry* entry = Find(name);
  if (entry == nullptr) return "";
  entry->is_callable = true;
  if (!std::exchange(entry->is_described, true)) return Describe(entry->tool);
  return absl::StrCat("The tool ", entry->tool.name, " is available.");
}

std::string Toolbox::Add(const JsonCursor& definition) {
  return Declare(definition.Required()) == nullptr ? "" : Load(definition["name"]);
}

std::string Toolbox::Remove(const JsonCursor& name) {
  Entry* entry = Find(name);
  if (entry == nullptr) return "";
  entry->is_callable = false;
  return absl::StrCat("The tool ", entry->tool.name, " is no longer available.");
}

void Toolbox::Finish(const JsonCursor& tool_choice, chat::Chat& chat) && {
  chat::ToolChoice& choice = chat.tool_choice = ReadToolChoice(tool_choice);
  chat.parallel_tool_calls = !tool_choice["disable_parallel_tool_use"].Or(false);
  std::vector<std::string> callable;
  for (Entry& entry : entries_) {
    if (entry.is_callable) callable.push_back(entry.tool.name);
    if (entry.is_callable || entry.tool.listed) chat.tools.push_back(std::move(entry.tool));
  }
  if (callable.empty()) {
    chat.tools.clear();
  } else if (callable.size() < chat.tools.size() &&
             (choice.mode == Mode::kAuto || choice.mode == Mode::kRequired)) {
    choice.allowed = std::move(callable);
  }
}

// Adds a tool that is not listed, or redefines one. Null after an error.
Toolbox::Entry* Toolbox::Declare(const JsonCursor& definition) {
  if (http_api::TypeOf(definition, "custom") != "custom") {
    http_api::RefuseType(definition,
                         "Nybble has no tools of its own, so each needs an `input_schema`");
  }
  chat::Tool tool = http_api::ReadTool(definition, "input_schema");
  if (const JsonCursor examples = definition["input_examples"]; !examples.is_off()) {
    http_api::AppendText(tool.description, "Examples of its input: " + examples.json().dump());
  }
  if (!definition.ok()) return nullptr;
  const auto [place, is_new] = index_of_name_.try_emplace(tool.name, entries_.size());
  Entry& entry = is_new ? entries_.emplace_back() : entries_[place->second];
  tool.listed = !is_new && entry.tool.listed;
  entry = {std::move(tool)};
  return &entry;
}

// Null after an error.
Toolbox::Entry* Toolbox::Find(const JsonCursor& name) {
  const auto found = index_of_name_.find(name.Required().Or(std::string()));
  if (found == index_of_name_.end()) name.Fail("is not the name of a tool in `tools`");
  return name.ok() ? &entries_[found->second] : nullptr;
}

}  // namespace nybble::anthropic
