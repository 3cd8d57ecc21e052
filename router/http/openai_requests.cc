#include "router/http/openai_requests.h"

#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "router/api/validation.h"
#include "router/http/openai_answers.h"
#include "router/http/shared_fields.h"

namespace nybble {
namespace {

constexpr int kUsualCompletionTokens = 16;
constexpr float kMaxTemperature = 2;

constexpr FieldNames kCompletionNames = {.inputs = "prompt",
                                         .input_ids = "prompt",
                                         .max_new_tokens = "max_tokens",
                                         .min_new_tokens = "min_tokens",
                                         .truncate = "truncate_prompt_tokens",
                                         .top_n_tokens = "logprobs",
                                         .choices = "n"};

// The fields that both routes have.
RawParameters ReadParameters(const RequestField& body, OpenAiAnswerOptions& answer) {
  RawParameters raw{.model_defaults = true, .samples_by_default = true};
  ReadSharedFields(body, raw);
  if (const float temperature = body["temperature"].Or(0.0F); temperature > kMaxTemperature) {
    body["temperature"].Fail(absl::StrCat("must be from 0 to 2, but is ", temperature));
  }
  body.Either("min_tokens", "min_new_tokens").Read(raw.min_new_tokens);
  body["truncate_prompt_tokens"].Read(raw.truncate);
  body["include_stop_str_in_output"].Read(raw.include_stop_sequence);
  body["n"].Read(raw.choices);
  body["stream_options"]["include_usage"].Read(answer.stream_usage);
  answer.choices = answer.sequences = raw.choices;
  return raw;
}

std::string ReadContent(const RequestField& content) {
  if (!content.json().is_array()) return content.Or(std::string());
  std::string text;
  content.ForEachItem([&text](const RequestField& part) {
    const std::string type = part["type"].Or(std::string("text"));
    if (type != "text") {
      part.Fail(
          absl::StrCat("is of type ", type.substr(0, 32), ", which is not supported: ", kOnlyText));
    }
    text += part["text"].Required().Or(std::string());
  });
  return text;
}

ChatMessage ReadMessage(const RequestField& fields) {
  for (const char* name : {"tool_calls", "function_call"}) fields[name].RefuseUnlessOff(kNoTools);
  fields["images"].RefuseUnlessOff(kOnlyText);
  ChatMessage message{.role = fields["role"].Required().Or(std::string())};
  if (message.role == "developer") message.role = "system";  // OpenAI's newer name for it.
  const RequestField content = fields["content"];
  message.content = ReadContent(message.role == "assistant" ? content : content.Required());
  for (const char* name : {"name", "reasoning_content", "tool_call_id"}) {
    if (fields[name].is_set()) message.extras.emplace_back(name, fields[name].Or(std::string()));
  }
  return message;
}

Prompt ReadPrompt(const RequestField& field) {
  if (field.json().is_array()) return field.Or(std::vector<TokenId>());
  return field.Required().Or(std::string());
}

// A text, a list of token ids, or a list of either.
std::vector<Prompt> ReadPrompts(const RequestField& field, int limit) {
  std::vector<Prompt> prompts;
  const Json& json = field.json();
  if (!json.is_array() || json.empty() || json.front().is_number()) {
    prompts.push_back(ReadPrompt(field));
  } else if (std::ssize(json) > limit) {
    field.Fail(absl::StrCat("may have at most ", limit,
                            " entries (--max-client-batch-size), but has ", json.size()));
  } else {
    field.ForEachItem([&](const RequestField& item) { prompts.push_back(ReadPrompt(item)); });
  }
  return prompts;
}

}  // namespace

Chat ReadChat(const RequestField& body) {
  RefuseMissingFeatures(body);
  Chat chat;
  body["messages"].Required().ForEachItem(
      [&](const RequestField& message) { chat.messages.push_back(ReadMessage(message)); });
  body["add_generation_prompt"].Read(chat.add_generation_prompt);
  body["continue_final_message"].Read(chat.continue_final_message);
  if (const RequestField kwargs = body["chat_template_kwargs"]; kwargs.is_set()) {
    chat.chat_template_kwargs = kwargs.json().dump();
  }
  return chat;
}

GenerateCall ReadChatCall(const RequestField& body, const ServedModel& model) {
  OpenAiAnswerOptions answer{.is_chat = true};
  RawRequest request{.prompt = ReadChat(body),
                     .parameters = ReadParameters(body, answer),
                     .names = kCompletionNames};
  request.names.inputs = "messages";
  request.names.top_n_tokens = "top_logprobs";
  if (body["max_completion_tokens"].is_set())
    request.names.max_new_tokens = "max_completion_tokens";
  body[request.names.max_new_tokens].Read(request.parameters.max_new_tokens);
  body["top_logprobs"].Read(request.parameters.top_n_tokens);
  answer.logprobs = body["logprobs"].Or(false) || request.parameters.top_n_tokens > 0;

  GenerateCall call{.dialect = Dialect::kOpenAi,
                    .stream = body["stream"].Or(false),
                    .format = MakeOpenAiFormat(std::move(answer), model)};
  call.requests.push_back(std::move(request));
  return call;
}

GenerateCall ReadCompletionCall(const RequestField& body, const ServedModel& model) {
  GenerateCall call{.dialect = Dialect::kOpenAi, .stream = body["stream"].Or(false)};
  OpenAiAnswerOptions answer;
  FieldNames names = kCompletionNames;
  RawParameters raw = ReadParameters(body, answer);
  raw.usual_new_tokens = kUsualCompletionTokens;
  body["max_tokens"].Read(raw.max_new_tokens);
  answer.prompt_only = raw.max_new_tokens == 0;
  if (answer.prompt_only) raw.max_new_tokens = 1;

  const RequestField logprobs = body["logprobs"];
  if (logprobs.json().is_boolean()) {  // As in chat.
    logprobs.Read(answer.logprobs);
  } else {
    answer.logprobs = logprobs.is_set();
    logprobs.Read(raw.top_n_tokens);
  }
  body["echo"].Read(raw.echo);
  raw.decoder_input_details = raw.echo && answer.logprobs;

  const RequestField best_of = body["best_of"];
  answer.sequences = best_of.Or(answer.choices);
  if (answer.sequences < answer.choices) best_of.Fail("must be at least `n`");
  if (answer.sequences > answer.choices && answer.choices > 0) {
    if (call.stream) best_of.Fail("must be the same as `n` when streaming");
    raw.choices = answer.sequences;
    names.choices = "best_of";
  }

  // Checked once here, because every prompt gets a copy.
  const RequestLimits& limits = model.info.limits;
  body.Record(CheckParameters(raw, names, limits));
  for (Prompt& prompt : ReadPrompts(body["prompt"], limits.options.max_client_batch_size)) {
    const auto* text = std::get_if<std::string>(&prompt);
    answer.prompt_texts.push_back(raw.echo && text != nullptr && !raw.truncate ? *text : "");
    if (body.ok()) call.requests.push_back({std::move(prompt), raw, names});
  }
  call.format = MakeOpenAiFormat(std::move(answer), model);
  return call;
}

}  // namespace nybble
