#include "requests.h"

#include <string_view>
#include <variant>

#include "absl/strings/str_cat.h"
#include "utf8_validity.h"

namespace nybble {
inline namespace sdk {
namespace {

// Lets text through, and remembers the first field that is not UTF-8.
struct TextCheck {
  absl::Status status;

  std::string operator()(std::string_view field, std::string text) {
    if (!utf8_range::IsStructurallyValid(text)) {
      status.Update(absl::InvalidArgumentError(absl::StrCat("`", field, "` is not valid UTF-8")));
    }
    return text;
  }
};

void WriteMessage(const Message& given, TextCheck& check, v1::Message& message) {
  constexpr std::string_view kField = "messages";
  message.set_role(check(kField, given.role));
  message.set_content(check(kField, given.content));
  if (given.name) message.set_name(check(kField, *given.name));
  if (given.reasoning) message.set_reasoning(check(kField, *given.reasoning));
  for (const ToolCall& call : given.tool_calls) {
    v1::ToolCall& written = *message.add_tool_calls();
    written.set_id(check(kField, call.id));
    written.set_name(check(kField, call.name));
    written.set_arguments(check(kField, call.arguments));
  }
  if (given.tool_call_id) message.set_tool_call_id(check(kField, *given.tool_call_id));
}

// With kNone and a name, the server says that they do not go together.
v1::ToolChoice::Mode ModeOf(const ToolChoice& choice) {
  if (choice.mode == ToolChoice::Mode::kNone) return v1::ToolChoice::MODE_NONE;
  if (!choice.name.empty()) return v1::ToolChoice::MODE_NAMED;
  return choice.mode == ToolChoice::Mode::kRequired ? v1::ToolChoice::MODE_REQUIRED
                                                    : v1::ToolChoice::MODE_AUTO;
}

void WriteTools(const Chat& given, TextCheck& check, v1::Chat& message) {
  for (const Tool& tool : given.tools) {
    v1::Tool& written = *message.add_tools();
    written.set_name(check("tools", tool.name));
    written.set_description(check("tools", tool.description));
    written.set_parameters(check("tools", tool.parameters));
    written.set_strict(tool.strict);
  }
  const ToolChoice& choice = given.tool_choice;
  if (const v1::ToolChoice::Mode mode = ModeOf(choice); mode != v1::ToolChoice::MODE_AUTO) {
    message.mutable_tool_choice()->set_mode(mode);
    message.mutable_tool_choice()->set_name(check("tool_choice", choice.name));
  }
  for (const std::string& name : choice.allowed) {
    message.mutable_tool_choice()->add_allowed(check("tool_choice", name));
  }
  if (!given.parallel_tool_calls) message.set_parallel_tool_calls(false);
}

void WriteChat(const Chat& given, TextCheck& check, v1::Chat& message) {
  for (const Message& turn : given.messages) WriteMessage(turn, check, *message.add_messages());
  if (given.add_generation_prompt) message.set_add_generation_prompt(*given.add_generation_prompt);
  message.set_continue_final_message(given.continue_final_message);
  message.set_chat_template_kwargs(check("chat_template_kwargs", given.chat_template_kwargs));
  WriteTools(given, check, message);
  message.set_reasoning_effort(check("reasoning_effort", given.reasoning_effort));
  if (given.reasoning_budget) message.set_reasoning_budget(*given.reasoning_budget);
  message.set_separate_reasoning(given.separate_reasoning);
}

void WriteIds(const TokenIds& ids, v1::TokenIds& message) {
  message.mutable_ids()->Assign(ids.begin(), ids.end());
}

template <typename Request>
void WriteTextOrChat(const Prompt& prompt, TextCheck& check, Request& request) {
  if (const auto* text = std::get_if<std::string>(&prompt)) {
    request.set_inputs(check("inputs", *text));
  } else if (const auto* chat = std::get_if<Chat>(&prompt)) {
    WriteChat(*chat, check, *request.mutable_chat());
  }
}

template <typename Request>
void WritePrompt(const Prompt& prompt, TextCheck& check, Request& request) {
  WriteTextOrChat(prompt, check, request);
  if (const auto* ids = std::get_if<TokenIds>(&prompt))
    WriteIds(*ids, *request.mutable_input_ids());
}

void WriteParameters(const Parameters& given, TextCheck& check, v1::Parameters& message) {
  if (given.max_new_tokens) message.set_max_new_tokens(*given.max_new_tokens);
  message.set_min_new_tokens(given.min_new_tokens);
  message.set_do_sample(given.do_sample);
  if (given.temperature) message.set_temperature(*given.temperature);
  message.set_top_k(given.top_k);
  if (given.top_p) message.set_top_p(*given.top_p);
  if (given.typical_p) message.set_typical_p(*given.typical_p);
  if (given.repetition_penalty) message.set_repetition_penalty(*given.repetition_penalty);
  message.set_frequency_penalty(given.frequency_penalty);
  message.set_presence_penalty(given.presence_penalty);
  for (const auto& [id, bias] : given.logit_bias) (*message.mutable_logit_bias())[id] = bias;
  if (given.seed) message.set_seed(*given.seed);
  for (const std::string& stop : given.stop) message.add_stop(check("stop", stop));
  message.set_include_stop_sequence(given.include_stop_sequence);
  for (const int32_t id : given.stop_token_ids) message.add_stop_token_ids(id);
  message.set_ignore_eos(given.ignore_eos);
  if (given.truncate) message.set_truncate(*given.truncate);
  message.set_top_n_tokens(given.top_n_tokens);
  message.set_decoder_input_details(given.decoder_input_details);
  message.set_cache_salt(check("cache_salt", given.cache_salt));
  message.set_user(check("user", given.user));
  message.set_adapter_id(check("adapter_id", given.adapter_id));
  if (given.min_p) message.set_min_p(*given.min_p);
  if (given.no_repeat_ngram_size) message.set_no_repeat_ngram_size(*given.no_repeat_ngram_size);
  for (const int32_t id : given.allowed_token_ids) message.add_allowed_token_ids(id);
  for (const std::string& word : given.bad_words) message.add_bad_words(check("bad_words", word));
  if (given.epsilon_cutoff) message.set_epsilon_cutoff(*given.epsilon_cutoff);
  if (given.eta_cutoff) message.set_eta_cutoff(*given.eta_cutoff);
  message.set_model_defaults(given.model_defaults);
  for (const std::string& name : given.model_defaults_except)
    message.add_model_defaults_except(check("model_defaults_except", name));
  if (!given.skip_special_tokens) message.set_skip_special_tokens(false);
  if (given.n != 1) message.set_n(given.n);
  if (given.json_schema) message.set_json_schema(check("json_schema", *given.json_schema));
  message.set_json_object(given.json_object);
  if (given.regex) message.set_regex(check("regex", *given.regex));
  for (const std::string& text : given.allowed_texts)
    message.add_allowed_texts(check("allowed_texts", text));
  if (given.ebnf) message.set_ebnf(check("ebnf", *given.ebnf));
}

}  // namespace

absl::StatusOr<v1::GenerateRequest> MakeGenerateRequest(const Prompt& prompt,
                                                        const Parameters& parameters) {
  TextCheck check;
  v1::GenerateRequest request;
  WritePrompt(prompt, check, request);
  WriteParameters(parameters, check, *request.mutable_parameters());
  if (!check.status.ok()) return check.status;
  return request;
}

absl::StatusOr<v1::ScoreRequest> MakeScoreRequest(const Prompt& prompt,
                                                  const std::vector<std::string>& continuations,
                                                  const ScoreParameters& parameters) {
  TextCheck check;
  v1::ScoreRequest request;
  WritePrompt(prompt, check, request);
  for (const std::string& text : continuations)
    request.add_continuations(check("continuations", text));
  request.set_top_n_tokens(parameters.top_n_tokens);
  request.set_cache_salt(check("cache_salt", parameters.cache_salt));
  request.set_user(check("user", parameters.user));
  request.set_adapter_id(check("adapter_id", parameters.adapter_id));
  if (!check.status.ok()) return check.status;
  return request;
}

absl::StatusOr<v1::EmbedRequest> MakeEmbedRequest(const std::vector<EmbedInput>& inputs,
                                                  const EmbedParameters& parameters) {
  TextCheck check;
  v1::EmbedRequest request;
  for (const EmbedInput& input : inputs) {
    v1::EmbedInput& written = *request.add_inputs();
    if (const auto* text = std::get_if<std::string>(&input)) {
      written.set_text(check("inputs", *text));
    } else {
      WriteIds(std::get<TokenIds>(input), *written.mutable_ids());
    }
  }
  if (parameters.dimensions) request.set_dimensions(*parameters.dimensions);
  if (parameters.truncate) request.set_truncate(*parameters.truncate);
  if (!parameters.add_special_tokens) request.set_add_special_tokens(false);
  request.set_cache_salt(check("cache_salt", parameters.cache_salt));
  request.set_user(check("user", parameters.user));
  request.set_adapter_id(check("adapter_id", parameters.adapter_id));
  if (!check.status.ok()) return check.status;
  return request;
}

absl::StatusOr<v1::TokenizeRequest> MakeTokenizeRequest(const Prompt& prompt,
                                                        std::optional<bool> add_special_tokens) {
  if (std::holds_alternative<TokenIds>(prompt)) {
    return absl::InvalidArgumentError("Tokenize takes text or a chat, not token ids");
  }
  TextCheck check;
  v1::TokenizeRequest request;
  WriteTextOrChat(prompt, check, request);
  if (add_special_tokens) request.set_add_special_tokens(*add_special_tokens);
  if (!check.status.ok()) return check.status;
  return request;
}

absl::StatusOr<v1::DetokenizeRequest> MakeDetokenizeRequest(
    const TokenIds& tokens, const DetokenizeParameters& parameters) {
  v1::DetokenizeRequest request;
  request.mutable_tokens()->Assign(tokens.begin(), tokens.end());
  request.set_skip_special_tokens(parameters.skip_special_tokens);
  return request;
}

}  // namespace sdk
}  // namespace nybble
