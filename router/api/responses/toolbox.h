// Shows the tools of the Responses API to a model, which knows only functions with plain names.

#ifndef NYBBLE_ROUTER_API_RESPONSES_TOOLBOX_H_
#define NYBBLE_ROUTER_API_RESPONSES_TOOLBOX_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/base/json_cursor.h"
#include "router/text/chat/chat.h"

namespace nybble::responses {

// A custom tool takes free text. The model sees a function with this one argument.
inline constexpr std::string_view kCustomInput = "input";

// A tool as its client knows it.
struct ClientTool {
  std::string name;
  std::string space;  // Its namespace, or empty.
  bool is_custom = false;
};

// By the name that the model sees, for each tool that is custom or has a namespace.
using ClientTools = absl::flat_hash_map<std::string, ClientTool>;

// The name by which the model knows the tool of a call or a choice: "<namespace>__<name>".
std::string ReadModelsName(const JsonCursor& object);

// Errors are recorded in the cursors' document.
class Toolbox {
 public:
  // `tools` is a list of functions, custom tools and namespaces of both.
  void Add(const JsonCursor& tools);

  // Sets the chat's tools, and which of them the answer may or must call.
  ClientTools Finish(const JsonCursor& tool_choice, chat::Chat& chat) &&;

 private:
  void AddNamespace(const JsonCursor& definition);
  void AddTool(const JsonCursor& definition, std::string_view space);

  std::vector<chat::Tool> tools_;
  ClientTools client_tools_;
  std::optional<JsonCursor> left_out_;  // The first of those that Codex offers unasked.
};

}  // namespace nybble::responses

#endif  // NYBBLE_ROUTER_API_RESPONSES_TOOLBOX_H_
