// The tools of a request to Anthropic's routes, as its conversation loads and removes them.

#ifndef NYBBLE_ROUTER_API_ANTHROPIC_TOOLBOX_H_
#define NYBBLE_ROUTER_API_ANTHROPIC_TOOLBOX_H_

#include <cstddef>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/base/json_cursor.h"
#include "router/text/chat/chat.h"

namespace nybble::anthropic {

// A tool with `defer_loading` is unknown to the model until a block of the conversation names it.
// It is then described in that block's place, and not in the list at the prompt's start.
class Toolbox {
 public:
  // Errors are recorded in the cursors' document, here and below.
  explicit Toolbox(const JsonCursor& tools);

  // Each returns the text that tells the model of the change.
  std::string Load(const JsonCursor& name);
  std::string Add(const JsonCursor& definition);
  std::string Remove(const JsonCursor& name);

  // Sets the chat's tools, and which of them the answer may or must call.
  void Finish(const JsonCursor& tool_choice, chat::Chat& chat) &&;

 private:
  struct Entry {
    chat::Tool tool;
    bool is_described = false;
    bool is_callable = false;
  };

  Entry* Declare(const JsonCursor& definition);
  Entry* Find(const JsonCursor& name);

  std::vector<Entry> entries_;
  absl::flat_hash_map<std::string, size_t> index_of_name_;
};

}  // namespace nybble::anthropic

#endif  // NYBBLE_ROUTER_API_ANTHROPIC_TOOLBOX_H_
