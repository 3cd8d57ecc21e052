#include "router/text/chat/chat_template.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/base/json.h"
#include "router/text/tokenizer/unicode.h"

namespace nybble::chat {
namespace {

constexpr size_t kMaxKwargs = 1024;
constexpr size_t kMaxErrorBytes = 1000;  // gRPC drops a status that is too long.

// transformers puts this after the last message to find its end in the prompt, and to see whether
// the template trims it.
constexpr std::string_view kEndMark = "CONTINUE_FINAL_MESSAGE_TAG ";

// Templates spell tokens from roles, as in '<|' + message.role + '|>'. These roles are a choice
// among the template's own words. Any other is a client's text.
constexpr std::string_view kKnownRoles[] = {"system",    "developer",   "user",
                                            "assistant", "tool",        "function",
                                            "ipython",   "observation", "tool_response"};

absl::StatusOr<Json> ReadKwargs(std::string_view text) {
  if (text.empty()) return Json::object();
  ABSL_ASSIGN_OR_RETURN(Json kwargs, ParseRequestJson(text, "`chat_template_kwargs`"));
  if (kwargs.size() > kMaxKwargs || kwargs.contains("messages")) {
    return absl::InvalidArgumentError(absl::StrCat("`chat_template_kwargs` may set at most ",
                                                   kMaxKwargs, " variables, and not `messages`"));
  }
  return kwargs;
}

// The strings in `variables` that no client wrote. A special token that a client replaces is not
// one.
jinja::Template::Authored FindAuthored(const Json& variables, const SpecialTokens& special_tokens) {
  jinja::Template::Authored authored;
  const auto add = [&authored](const Json& value) {
    authored.emplace(&value, jinja::Text(value.get<std::string>(), /*is_authored=*/true));
  };
  for (const auto& [name, token] : special_tokens) {
    if (const Json& value = variables.at(name); value == token) add(value);
  }
  for (const Json& message : variables.at("messages")) {
    const Json& role = message.at("role");
    if (std::ranges::count(kKnownRoles, role.get_ref<const std::string&>()) > 0) add(role);
  }
  return authored;
}

absl::StatusOr<jinja::Text> CutAtEndMark(const jinja::Text& text) {
  std::string_view prompt = text.bytes();
  const size_t mark = prompt.rfind(kEndMark.substr(0, kEndMark.size() - 1));
  if (mark == std::string::npos) {
    return absl::InvalidArgumentError(
        "`continue_final_message` is set, but the chat template leaves out the last message");
  }
  const bool trimmed = !prompt.substr(mark).starts_with(kEndMark);
  prompt = prompt.substr(0, mark);
  while (trimmed && !prompt.empty()) {
    const text::Character last = text::CharacterBefore(prompt, prompt.size());
    if (!text::IsWhiteSpace(last.code)) break;
    prompt.remove_suffix(last.size);
  }
  return text.Part(prompt);
}

}  // namespace

absl::Status NoChatTemplate(std::string_view cause) {
  return absl::NotFoundError(
      absl::StrCat("The model has no chat template", cause.empty() ? "" : ", as ", cause,
                   "; start the server with --chat-template, or send a plain prompt"));
}

ChatTemplate::ChatTemplate(jinja::Template parsed, SpecialTokens special_tokens,
                           TurnMarkers turn_markers, ModelFormat model_format)
    : template_(std::move(parsed)),
      special_tokens_(std::move(special_tokens)),
      turn_markers_(std::move(turn_markers)),
      model_format_(std::move(model_format)) {
  if (model_format_.format.calls != nullptr) omissions_ = FindOmissions();
}

// Tries the template on small chats. If it refuses tools or calls, clients get its own words.
Omissions ChatTemplate::FindOmissions() const {
  constexpr const char* kName = "a_name_that_no_template_has";
  const auto shows = [this](Chat chat, bool if_refused) {
    const absl::StatusOr<jinja::Text> prompt = Render(std::move(chat));
    return prompt.ok() ? absl::StrContains(prompt->bytes(), kName) : if_refused;
  };
  const ChatMessage question{.role = "user", .content = "Hello"};
  const ChatMessage call{.role = "assistant", .tool_calls = {{.name = kName}}};
  const ChatMessage result{.role = "tool", .content = "Done"};
  const Chat with_tool{.messages = {question}, .tools = {{.name = kName}}};
  const Chat with_call{.messages = {question, call}, .add_generation_prompt = false};
  const Chat with_instruction{
      .messages = {question, {"assistant", "Hi"}, {"system", kName}, question}};
  const Chat interrupted{.messages = {question, call, result, question}};
  return {.tools = !shows(with_tool, /*if_refused=*/true),
          .calls = !shows(with_call, /*if_refused=*/true),
          .later_system = !shows(with_instruction, /*if_refused=*/false),
          .interruptions = Render(with_call).ok() && !Render(interrupted).ok()};
}

absl::Status ChatTemplate::CheckTakesTools(const Chat& chat) const {
  const bool offers_tools = !chat.tools.empty() && chat.tool_choice.mode != ToolChoice::Mode::kNone;
  if (!offers_tools || model_format_.format.calls != nullptr) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "`tools` cannot be used: the model's chat template has no form of calls that Nybble knows; "
      "start the server with --chat-format");
}

absl::StatusOr<jinja::Text> ChatTemplate::Render(Chat chat) const {
  ABSL_RETURN_IF_ERROR(status());
  ABSL_RETURN_IF_ERROR(CheckTakesTools(chat));
  ABSL_ASSIGN_OR_RETURN(Json variables, ReadKwargs(chat.chat_template_kwargs));
  for (const auto& [name, token] : special_tokens_) variables.emplace(name, token);
  if (!chat.reasoning_effort.empty()) {
    variables.emplace("reasoning_effort", chat.reasoning_effort);
    variables.emplace("enable_thinking", chat.reasoning_effort != "none");
  }
  variables.emplace("documents", nullptr);
  variables.emplace("add_generation_prompt",
                    chat.add_generation_prompt.value_or(!chat.continue_final_message));
  if (chat.continue_final_message) chat.messages.back().content += kEndMark;
  ABSL_ASSIGN_OR_RETURN(History history,
                        MakeHistory(chat, model_format_.format, omissions_, turn_markers_.tags));
  variables.emplace("tools", std::move(history.tools));
  const Json& messages = variables["messages"] = std::move(history.messages);

  jinja::Template::Authored authored = FindAuthored(variables, special_tokens_);
  for (auto& [index, content] : history.marked_contents) {
    authored.emplace(&messages[index].at("content"), std::move(content));
  }
  absl::StatusOr<jinja::Text> prompt = template_->Render(variables, authored);
  if (!prompt.ok()) {
    const std::string_view cause = prompt.status().message().substr(0, kMaxErrorBytes);
    return absl::InvalidArgumentError(absl::StrCat("`messages` fail in the chat template at ",
                                                   cause.substr(0, text::ValidUtf8Size(cause))));
  }
  if (chat.continue_final_message) return CutAtEndMark(*prompt);
  return prompt;
}

}  // namespace nybble::chat
