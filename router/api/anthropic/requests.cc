#include "router/api/anthropic/requests.h"

#include <limits>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"
#include "router/api/anthropic/answers.h"
#include "router/api/anthropic/messages.h"
#include "router/api/anthropic/toolbox.h"
#include "router/api/http/agent_fields.h"
#include "router/api/http/model_choice.h"
#include "router/api/http/request_fields.h"
#include "router/engine/validation.h"

namespace nybble::anthropic {
namespace {

// The fields that are read here and not by the table, and then those that cannot change an answer.
constexpr std::string_view kOwnFields =
    "messages system tools tool_choice thinking output_config output_format metadata "
    "context_management compaction container mcp_servers thread resumption "
    "anthropic_version anthropic_beta billing_policy diagnostics fallbacks fallback_credit_token "
    "inference_geo server_timeout_minutes speed user_profile_id workspace_id";

void RefuseServices(const JsonCursor& body) {
  constexpr std::string_view kNoEdits = "Nybble does not shorten a conversation; the client must";
  constexpr std::string_view kNoState = "Nybble stores nothing; send the whole conversation";
  http_api::RefuseField(body["mcp_servers"], "Nybble connects to no MCP server");
  http_api::RefuseField(body["container"], "Nybble runs no code");
  http_api::RefuseField(body["thread"], kNoState);
  http_api::RefuseField(body["resumption"], kNoState);
  http_api::RefuseField(body["compaction"], kNoEdits);
  http_api::RefuseField(body["output_config"]["task_budget"], "`max_tokens` limits each answer");
  body["context_management"]["edits"].ForEachItem([&](const JsonCursor& edit) {
    // Claude Code always sends this one, which asks to clear nothing.
    const JsonCursor keep = edit["keep"];
    const bool keeps_all =
        keep.is_string() ? keep.String() == "all" : http_api::TypeOf(keep) == "all";
    if (!keeps_all || !http_api::TypeOf(edit).starts_with("clear_thinking"))
      http_api::RefuseType(edit, kNoEdits);
  });
}

// `chat` has the effort, if one was given. Without either, the model does not reason, since a
// client that did not ask for it takes the first block for the text.
void ReadThinking(const JsonCursor& thinking, chat::Chat& chat) {
  const std::string usual = chat.reasoning_effort.empty() ? "disabled" : "adaptive";
  const std::string type = thinking.is_set() ? http_api::TypeOf(thinking) : usual;
  if (type == "disabled" || type == "between_tools") {
    chat.reasoning_effort = "none";
    return;
  }
  if (type != "enabled" && type != "adaptive")
    http_api::RefuseType(thinking, "it may be enabled, adaptive or disabled");
  if (chat.reasoning_effort.empty()) chat.reasoning_effort = "medium";
  if (const JsonCursor budget = thinking["budget_tokens"]; budget.is_set())
    chat.reasoning_budget = budget.Integer(0, std::numeric_limits<int>::max());
}

// The user, who has a part of the prefix cache alone. Claude Code sends JSON that also names the
// session. Without that member, a user's sessions share their long system prompt.
std::string ReadUser(const JsonCursor& user_id) {
  std::string user = user_id.Or(std::string());
  if (user.size() > engine::kMaxCacheSaltBytes) {
    user_id.Fail(absl::StrCat("may have at most ", engine::kMaxCacheSaltBytes, " bytes"));
    return "";
  }
  absl::StatusOr<Json> described = ParseRequestJson(user, "");
  if (!described.ok() || !described->contains("device_id")) return user;
  described->erase("session_id");
  return described->dump();
}

}  // namespace

http_api::GenerateCall ReadMessagesCall(const JsonCursor& body,
                                        const http_api::ServedModel& model) {
  http_api::RequestFields fields(body, kOwnFields);
  engine::RawRequest request = http_api::ReadAgentRequest(body, "max_tokens", fields, model.info);
  engine::RawParameters& raw = request.parameters;
  chat::Chat& chat = std::get<chat::Chat>(request.prompt);
  RefuseServices(body);

  body["output_config"]["effort"].Read(chat.reasoning_effort);
  Toolbox toolbox(body["tools"]);
  ReadMessages(body, toolbox, chat);
  std::move(toolbox).Finish(body["tool_choice"], chat);
  ReadThinking(body["thinking"], chat);
  http_api::ReadOutputFormat(body["output_config"]["format"], raw);
  http_api::ReadOutputFormat(body["output_format"], raw);  // Its older place.
  raw.user += ReadUser(body["metadata"]["user_id"]);

  http_api::GenerateCall call{.dialect = http_api::Dialect::kAnthropic,
                              .stream = fields["stream"].Or(false)};
  fields.RefuseUnread();
  call.format =
      MakeMessageFormat(raw.usual_new_tokens, http_api::ModelName(raw.adapter_id, model.info));
  call.requests.push_back(std::move(request));
  return call;
}

}  // namespace nybble::anthropic
