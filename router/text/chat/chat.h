// A conversation, as any transport receives it.
#ifndef NYBBLE_ROUTER_TEXT_CHAT_CHAT_H_
#define NYBBLE_ROUTER_TEXT_CHAT_CHAT_H_

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

namespace nybble::chat {

inline constexpr size_t kMaxChatMessages = 16'384;
inline constexpr size_t kMaxTools = 1024;
inline constexpr size_t kMaxToolNameBytes = 256;

// All text is valid UTF-8. A transport only copies what it is sent: the engine checks names, JSON
// texts and limits, and its errors spell fields as these structs do.

// A function that the model may call.
struct Tool {
  std::string name;
  std::string description;
  std::string parameters;  // The JSON schema of the arguments' object. Empty if it takes none.
  // Whether to refuse a schema that cannot be enforced in full. Otherwise the rest is enforced.
  bool strict = false;
  // If false, the template is not given it, because a message describes it. It can still be called.
  // A tool that joins a conversation in this way leaves the prompt's cached start as it was.
  bool listed = true;
};

struct ToolCall {
  // In a history, any text, even none. In an answer, "call_" and 24 random letters and digits.
  std::string id;
  std::string name;
  std::string arguments;  // A JSON object. In a history, empty stands for {}.

  bool operator==(const ToolCall&) const = default;
};

struct ToolChoice {
  enum class Mode {
    kAuto,      // The model decides.
    kNone,      // The template is shown no tools, and the answer has no calls.
    kRequired,  // The answer is one or more calls.
    kNamed,     // The answer is one call of `name`.
  };

  Mode mode = Mode::kAuto;
  std::string name;
  // With kAuto and kRequired, if not empty: the prompt shows all tools, but only these are called.
  std::vector<std::string> allowed;
};

// A tool's result is a message of its own, with the role "tool" and a `tool_call_id`.
struct ChatMessage {
  std::string role;
  std::string content;
  std::optional<std::string> name;       // The speaker. For a result, by default its call's name.
  std::optional<std::string> reasoning;  // What the assistant thought before this message.
  std::vector<ToolCall> tool_calls;      // Of the assistant.
  std::optional<std::string> tool_call_id;
};

struct Chat {
  std::vector<ChatMessage> messages;
  std::optional<bool> add_generation_prompt;
  bool continue_final_message = false;
  std::string chat_template_kwargs;  // A JSON object, or empty. It outranks the members below.

  std::vector<Tool> tools;
  ToolChoice tool_choice;
  bool parallel_tool_calls = true;  // If false, an answer has at most one call.

  // Empty leaves it to the template, and "none" turns reasoning off. Any other word, such as "low"
  // or "high", turns it on and reaches the template, which may or may not know of efforts.
  std::string reasoning_effort;
  // The most tokens of reasoning, from 0, after which the model has to close it and answer.
  std::optional<int> reasoning_budget;
  // If false, reasoning stays in the answer's text, with its markers. It is still not constrained.
  bool separate_reasoning = true;
};

}  // namespace nybble::chat

#endif  // NYBBLE_ROUTER_TEXT_CHAT_CHAT_H_
