#include "router/api/responses/toolbox.h"

#include <algorithm>
#include <utility>

#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "router/api/http/agent_fields.h"
#include "router/api/http/conversation.h"
#include "router/api/http/tool_fields.h"

namespace nybble::responses {
namespace {

using http_api::TypeOf;
using Mode = chat::ToolChoice::Mode;

constexpr std::string_view kOnlyClientsTools =
    "Nybble has no tools of its own, only functions and custom tools";

// Codex offers these of OpenAI's beside its own tools, unasked, and works without them.
constexpr std::string_view kOfferedUnasked[] = {"web_search", "image_generation", "tool_search",
                                                "local_shell"};

// Names are checked here because a namespace's is repeated for each of its tools.
std::string ReadName(const JsonCursor& field) {
  std::string name = field.Or(std::string());
  if (name.size() <= chat::kMaxToolNameBytes) return name;
  field.Fail(absl::StrCat("may have at most ", chat::kMaxToolNameBytes, " bytes"));
  return "";
}

// "functions" is the namespace of the tools that have no other.
std::string ModelsName(std::string_view space, std::string_view name) {
  if (space.empty() || space == "functions") return std::string(name);
  return absl::StrCat(space, space.ends_with("__") ? "" : "__", name);
}

// Its grammar is described to the model, and not enforced.
chat::Tool ReadCustomTool(const JsonCursor& definition) {
  chat::Tool tool = http_api::ReadTool(definition);
  tool.parameters = absl::StrCat(R"({"type":"object","properties":{")", kCustomInput,
                                 R"(":{"type":"string"}},"required":[")", kCustomInput,
                                 R"("],"additionalProperties":false})");
  if (const JsonCursor format = definition["format"]; TypeOf(format) == "grammar") {
    LOG_FIRST_N(WARNING, 1)
        << "The grammar of a custom tool is shown to the model, but not enforced";
    http_api::AppendText(
        tool.description,
        absl::StrCat("Its ", kCustomInput, " must follow this ", format["syntax"].Or(std::string()),
                     " grammar:\n", format["definition"].Or(std::string())));
  }
  return tool;
}

Mode ReadMode(const JsonCursor& field) {
  const std::string mode = field.Or(std::string("auto"));
  if (mode == "none") return Mode::kNone;
  if (mode == "required") return Mode::kRequired;
  if (mode != "auto") field.Fail("must be auto, required, none, or an object that names tools");
  return Mode::kAuto;
}

std::string ReadChosenTool(const JsonCursor& tool) {
  const std::string type = TypeOf(tool);
  if (type != "function" && type != "custom") http_api::RefuseType(tool, kOnlyClientsTools);
  return ReadModelsName(tool);
}

chat::ToolChoice ReadToolChoice(const JsonCursor& field) {
  if (!field.is_object()) return {ReadMode(field)};
  if (TypeOf(field) != "allowed_tools") return {Mode::kNamed, ReadChosenTool(field)};
  chat::ToolChoice choice{ReadMode(field["mode"])};
  field["tools"].Required().ForEachItem(
      [&](const JsonCursor& tool) { choice.allowed.push_back(ReadChosenTool(tool)); });
  if (choice.allowed.empty()) field["tools"].Fail("must not be empty");
  return choice;
}

}  // namespace

std::string ReadModelsName(const JsonCursor& object) {
  const std::string space = ReadName(object["namespace"]);
  return ModelsName(space, ReadName(object["name"].Required()));
}

void Toolbox::Add(const JsonCursor& tools) {
  tools.ForEachItem([this](const JsonCursor& definition) {
    const std::string type = TypeOf(definition);
    if (type == "namespace") {
      AddNamespace(definition);
    } else if (std::ranges::count(kOfferedUnasked, type) == 0) {
      AddTool(definition, "");
    } else if (!left_out_) {
      left_out_ = definition;
    }
  });
}

ClientTools Toolbox::Finish(const JsonCursor& tool_choice, chat::Chat& chat) && {
  if (left_out_ && tools_.empty()) {  // Then the client does mean it.
    http_api::RefuseType(*left_out_, kOnlyClientsTools);
  } else if (left_out_) {
    LOG_FIRST_N(WARNING, 1) << "Nybble has no tools of its own, and does not show the model "
                            << TypeOf(*left_out_) << " or the like";
  }
  chat.tools = std::move(tools_);
  chat.tool_choice = ReadToolChoice(tool_choice);
  return std::move(client_tools_);
}

// The namespace's description goes before that of its first tool.
void Toolbox::AddNamespace(const JsonCursor& definition) {
  const std::string space = ReadName(definition["name"].Required());
  const size_t first = tools_.size();
  definition["tools"].ForEachItem([&](const JsonCursor& tool) { AddTool(tool, space); });
  if (tools_.size() == first) return;
  std::string description = definition["description"].Or(std::string());
  http_api::AppendText(description, tools_[first].description);
  tools_[first].description = std::move(description);
}

void Toolbox::AddTool(const JsonCursor& definition, std::string_view space) {
  const std::string type = TypeOf(definition, "function");
  const bool is_custom = type == "custom";
  if (type != "function" && !is_custom) http_api::RefuseType(definition, kOnlyClientsTools);
  if (tools_.size() == chat::kMaxTools) {
    definition.Fail(absl::StrCat("is past the limit of ", chat::kMaxTools, " tools"));
  }
  chat::Tool& tool =
      tools_.emplace_back(is_custom ? ReadCustomTool(definition) : http_api::ReadTool(definition));
  ClientTool known_as{ReadName(definition["name"]), std::string(space), is_custom};
  tool.name = ModelsName(space, known_as.name);
  if (is_custom || !space.empty()) client_tools_[tool.name] = std::move(known_as);
}

}  // namespace nybble::responses
