#include "router/api/openai/requests.h"

#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "router/api/http/model_choice.h"
#include "router/api/http/request_fields.h"
#include "router/api/http/shared_fields.h"
#include "router/api/openai/answers.h"
#include "router/api/openai/chat_fields.h"
#include "router/engine/validation.h"
#include "router/text/tokenizer/unicode.h"

namespace nybble::openai {
namespace {

constexpr int kUsualCompletionTokens = 16;
constexpr float kMaxTemperature = 2;

// With the defaults and the names that both routes have.
engine::RawRequest NewRequest() {
  return {.parameters = {.model_defaults = true, .samples_by_default = true},
          .names = {.inputs = "prompt",
                    .input_ids = "prompt",
                    .max_new_tokens = "max_tokens",
                    .min_new_tokens = "min_tokens",
                    .truncate = "truncate_prompt_tokens",
                    .top_n_tokens = "top_logprobs",
                    .choices = "n"}};
}

// A chat's `logprobs` is a switch, and a completion's is a count. Both routes take either.
void ReadLogprobs(const JsonCursor& field, engine::RawRequest& request,
                  OpenAiAnswerOptions& answer) {
  int& top_n = request.parameters.top_n_tokens;
  if (field.json().is_boolean()) {
    field.Read(answer.logprobs);
  } else if (field.is_set()) {
    answer.logprobs = true;
    if (const int count = field.Or(0); top_n == 0 || count > top_n) {
      top_n = count;
      request.names.top_n_tokens = "logprobs";
    }
  }
  if (top_n > 0) answer.logprobs = true;
}

void ReadChoices(http_api::RequestFields& fields, engine::RawRequest& request,
                 OpenAiAnswerOptions& answer) {
  engine::RawParameters& raw = request.parameters;
  fields.Get("n", request.names.choices).Read(raw.choices);
  answer.choices = raw.choices;
  const JsonCursor best_of = fields["best_of"];
  answer.sequences = best_of.Or(answer.choices);
  // Clients that know the field only from completions send its default with any chat.
  if (answer.sequences == 1 && fields.Has("messages")) answer.sequences = answer.choices;
  if (answer.sequences < answer.choices) best_of.Fail("must be at least `n`");
  if (answer.sequences > answer.choices && answer.choices > 0) {
    if (answer.stream) best_of.Fail("must be the same as `n` when streaming");
    raw.choices = answer.sequences;
    request.names.choices = "best_of";
  }
}

// The fields that both routes have.
OpenAiAnswerOptions ReadParameters(http_api::RequestFields& fields,
                                   const engine::RequestLimits& limits,
                                   engine::RawRequest& request) {
  engine::RawParameters& raw = request.parameters;
  http_api::ReadSharedFields(fields, limits, request);
  if (const float temperature = fields["temperature"].Or(0.0F); temperature > kMaxTemperature) {
    fields["temperature"].Fail(absl::StrCat("must be from 0 to 2, but is ", temperature));
  }
  if (!fields["do_sample"].Or(true)) raw.knobs["temperature"] = 0;

  OpenAiAnswerOptions answer{.stream = fields["stream"].Or(false),
                             .skip_special_tokens = raw.skip_special_tokens};
  ReadChoices(fields, request, answer);
  ReadLogprobs(fields["logprobs"], request, answer);

  http_api::RequestFields stream_options(fields["stream_options"]);
  stream_options["include_usage"].Read(answer.stream_usage);
  answer.running_usage = stream_options["continuous_usage_stats"].Or(false) && answer.stream;
  stream_options.RefuseUnread();
  raw.echo = answer.running_usage;  // It tells the prompt's length with the first event.
  return answer;
}

OpenAiAnswerOptions ReadChatRequest(http_api::RequestFields& fields,
                                    const engine::RequestLimits& limits,
                                    engine::RawRequest& request) {
  ChatFields read = ReadChatFields(fields);
  request.prompt = std::move(read.chat);
  request.names.inputs = "messages";
  OpenAiAnswerOptions answer = ReadParameters(fields, limits, request);
  answer.is_chat = true;
  answer.shows_reasoning = read.shows_reasoning;
  fields.RefuseUnread();
  return answer;
}

engine::Prompt ReadPrompt(const JsonCursor& field) {
  if (!field.json().is_array()) return field.Required().Or(std::string());
  if (field.json().empty()) field.Fail("must not be an empty list");
  return field.Or(std::vector<TokenId>());
}

// A text, a list of token ids, or a list of either.
std::vector<engine::Prompt> ReadPrompts(const JsonCursor& field, int limit) {
  std::vector<engine::Prompt> prompts;
  const Json& json = field.json();
  if (!json.is_array() || json.empty() || json.front().is_number()) {
    prompts.push_back(ReadPrompt(field));
  } else if (std::ssize(json) > limit) {
    field.Fail(absl::StrCat("may have at most ", limit,
                            " entries (--max-client-batch-size), but has ", json.size()));
  } else {
    field.ForEachItem([&](const JsonCursor& item) { prompts.push_back(ReadPrompt(item)); });
  }
  return prompts;
}

SentPrompt DescribePrompt(const engine::RawRequest& request, bool echo,
                          const http_api::ServedModel& model) {
  const auto* text = std::get_if<std::string>(&request.prompt);
  if (text == nullptr) return {};
  const engine::RawParameters& raw = request.parameters;
  SentPrompt sent{.is_text = true,
                  .may_be_truncated = raw.truncate.has_value() || raw.truncates_to_fit,
                  .characters = text::CountCharacters(*text)};
  const size_t most_bytes = model.tokenizer.max_token_bytes() * model.info.limits.max_input_tokens;
  if (echo) sent.text = TextTail(*text, sent.may_be_truncated ? most_bytes : text->size());
  return sent;
}

}  // namespace

engine::TokenizeRequest ReadChat(const JsonCursor& body) {
  http_api::RequestFields fields(body);
  engine::RawRequest request = NewRequest();
  ReadChatRequest(fields, engine::RequestLimits(), request);
  if (const JsonCursor truncate = fields["truncate"]; truncate.is_set()) {
    truncate.Fail("is not supported here: /chat_tokenize gives the whole chat");
  }
  return {.prompt = std::move(request.prompt), .add_special_tokens = request.add_special_tokens};
}

http_api::GenerateCall ReadChatCall(const JsonCursor& body, const http_api::ServedModel& model) {
  http_api::RequestFields fields(body);
  engine::RawRequest request = NewRequest();
  OpenAiAnswerOptions answer = ReadChatRequest(fields, model.info.limits, request);
  http_api::ChooseModel(fields["model"], model.info, request.parameters.adapter_id);
  answer.adapter_id = request.parameters.adapter_id;
  http_api::GenerateCall call{.dialect = http_api::Dialect::kOpenAi, .stream = answer.stream};
  call.format = MakeOpenAiFormat(std::move(answer), model);
  call.requests.push_back(std::move(request));
  return call;
}

http_api::GenerateCall ReadCompletionCall(const JsonCursor& body,
                                          const http_api::ServedModel& model) {
  const engine::RequestLimits& limits = model.info.limits;
  http_api::RequestFields fields(body);
  engine::RawRequest common = NewRequest();
  engine::RawParameters& raw = common.parameters;
  raw.usual_new_tokens = kUsualCompletionTokens;
  raw.allows_empty_prompt = true;
  OpenAiAnswerOptions answer = ReadParameters(fields, limits, common);
  http_api::ChooseModel(fields["model"], model.info, raw.adapter_id);
  answer.adapter_id = raw.adapter_id;
  answer.prompt_only = raw.max_new_tokens == 0;
  if (answer.prompt_only) raw.max_new_tokens = 1;
  fields["echo"].Read(answer.echo);
  raw.decoder_input_details = answer.echo && answer.logprobs;
  const JsonCursor prompts = fields["prompt"];
  fields.RefuseUnread();

  // Checked once here, because every prompt gets a copy.
  body.Record(engine::CheckParameters(raw, common.names, limits));
  http_api::GenerateCall call{.dialect = http_api::Dialect::kOpenAi, .stream = answer.stream};
  for (engine::Prompt& prompt : ReadPrompts(prompts, limits.options.max_client_batch_size)) {
    if (!body.ok()) break;
    engine::RawRequest& request = call.requests.emplace_back(common);
    request.prompt = std::move(prompt);
    const SentPrompt& sent =
        answer.prompts.emplace_back(DescribePrompt(request, answer.echo, model));
    // Offsets after a prompt of ids need its tokens' texts.
    if (answer.echo || (answer.logprobs && !sent.is_text)) request.parameters.echo = true;
  }
  call.format = MakeOpenAiFormat(std::move(answer), model);
  return call;
}

}  // namespace nybble::openai
