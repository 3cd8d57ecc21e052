#include "router/api/responses/requests.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include "router/api/http/agent_fields.h"
#include "router/api/http/conversation.h"
#include "router/api/http/model_choice.h"
#include "router/api/http/request_fields.h"
#include "router/api/responses/answers.h"
#include "router/api/responses/input.h"
#include "router/api/responses/toolbox.h"

namespace nybble::responses {
namespace {

// The fields that are read here and not by the table, and then those that cannot change an answer.
constexpr std::string_view kOwnFields =
    "input instructions tools tool_choice parallel_tool_calls reasoning text max_output_tokens "
    "truncation include previous_response_id conversation prompt background context_management "
    "access_programs background_options client_metadata image max_tool_calls storage_routing "
    "stream_options";

void RefuseServices(const JsonCursor& body) {
  for (const char* name : {"previous_response_id", "conversation", "prompt"}) {
    http_api::RefuseField(body[name],
                          "Nybble stores nothing; send the whole conversation as `input`");
  }
  http_api::RefuseField(body["background"], "Nybble stores no response to be fetched later");
  http_api::RefuseField(body["context_management"],
                        "Nybble does not compact a conversation, but `truncation` can shorten it");
  // The other values ask for more of items that Nybble never writes, or of reasoning in the clear.
  body["include"].ForEachItem([](const JsonCursor& item) {
    if (item.String() == "message.output_text.logprobs")
      http_api::RefuseField(item, "/v1/chat/completions has log-probabilities");
  });
  if (const JsonCursor mode = body["reasoning"]["mode"]; mode.Name("standard") != "standard")
    http_api::RefuseField(mode, "a model has only its standard mode");
}

// Open models have no such setting, so the system's message asks for it.
std::string_view ReadVerbosity(const JsonCursor& field) {
  const std::string verbosity = field.Name("medium");
  if (verbosity == "low") return "Keep your answers brief.";
  if (verbosity == "high") return "Answer in detail.";
  if (verbosity != "medium") field.Fail("must be low, medium or high");
  return "";
}

void ReadReasoning(const JsonCursor& reasoning, chat::Chat& chat) {
  reasoning["effort"].Read(chat.reasoning_effort);
  if (reasoning["context"].Name("auto") != "current_turn") return;
  const auto end = chat.messages.rend();
  const auto last_question =
      std::ranges::find(chat.messages.rbegin(), end, "user", &chat::ChatMessage::role);
  std::for_each(last_question, end, [](chat::ChatMessage& earlier) { earlier.reasoning.reset(); });
}

void ReadTruncation(const JsonCursor& field, engine::RawRequest& request) {
  const std::string truncation = field.Name("disabled");
  if (truncation != "auto" && truncation != "disabled") field.Fail("must be auto or disabled");
  if (truncation == "auto") request.parameters.truncates_to_fit = true;
  if (!request.parameters.truncate) request.names.truncate = "truncation";
}

}  // namespace

http_api::GenerateCall ReadResponseCall(const JsonCursor& body,
                                        const http_api::ServedModel& model) {
  http_api::RequestFields fields(body, kOwnFields);
  engine::RawRequest request =
      http_api::ReadAgentRequest(body, "max_output_tokens", fields, model.info);
  request.names.messages = "input";
  chat::Chat& chat = std::get<chat::Chat>(request.prompt);
  RefuseServices(body);

  Toolbox toolbox;
  toolbox.Add(body["tools"]);
  http_api::Conversation conversation;
  conversation.AddSystem(body["instructions"].Or(std::string()));
  conversation.AddSystem(ReadVerbosity(body["text"]["verbosity"]));
  ReadInput(body["input"].Required(), conversation, toolbox);
  chat.messages = std::move(conversation).Finish();
  if (chat.messages.empty()) body["input"].Fail("must have a message");
  ClientTools client_tools = std::move(toolbox).Finish(body["tool_choice"], chat);
  body["parallel_tool_calls"].Read(chat.parallel_tool_calls);
  ReadReasoning(body["reasoning"], chat);
  ReadTruncation(body["truncation"], request);
  http_api::ReadOutputFormat(body["text"]["format"], request.parameters);

  http_api::GenerateCall call{.dialect = http_api::Dialect::kOpenAi,
                              .stream = fields["stream"].Or(false)};
  fields.RefuseUnread();
  call.format = MakeResponseFormat(body, std::move(client_tools),
                                   http_api::ModelName(request.parameters.adapter_id, model.info));
  call.requests.push_back(std::move(request));
  return call;
}

}  // namespace nybble::responses
