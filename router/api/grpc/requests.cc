#include "router/api/grpc/requests.h"

#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status_macros.h"
#include "router/engine/errors.h"

namespace nybble::grpc_api {
namespace {

engine::KnobValues ReadKnobs(const v1::Parameters& message) {
  engine::KnobValues values;
  const google::protobuf::Reflection& fields = *v1::Parameters::GetReflection();
  for (const engine::Knob& knob : engine::Knobs()) {
    const auto* field = v1::Parameters::descriptor()->FindFieldByName(knob.name);
    if (!fields.HasField(message, field)) continue;
    values.emplace(knob.name, knob.is_whole() ? fields.GetInt32(message, field)
                                              : double{fields.GetFloat(message, field)});
  }
  if (message.top_k() == -1) values["top_k"] = 0;  // As other servers spell "off".
  return values;
}

engine::RawParameters ReadParameters(const v1::Parameters& message) {
  engine::RawParameters raw{
      .min_new_tokens = message.min_new_tokens(),
      .do_sample = message.do_sample() || message.has_temperature(),
      .knobs = ReadKnobs(message),
      .model_defaults = message.model_defaults(),
      .model_defaults_except = {message.model_defaults_except().begin(),
                                message.model_defaults_except().end()},
      .allowed_token_ids = {message.allowed_token_ids().begin(), message.allowed_token_ids().end()},
      .bad_words = {message.bad_words().begin(), message.bad_words().end()},
      .stop = {message.stop().begin(), message.stop().end()},
      .include_stop_sequence = message.include_stop_sequence(),
      .stop_token_ids = {message.stop_token_ids().begin(), message.stop_token_ids().end()},
      .ignore_eos = message.ignore_eos(),
      .skip_special_tokens = !message.has_skip_special_tokens() || message.skip_special_tokens(),
      .top_n_tokens = message.top_n_tokens(),
      .decoder_input_details = message.decoder_input_details(),
      .cache_salt = message.cache_salt(),
      .user = message.user(),
      .adapter_id = message.adapter_id(),
      .choices = message.has_n() ? message.n() : 1,
  };
  if (message.has_max_new_tokens()) raw.max_new_tokens = message.max_new_tokens();
  if (message.has_seed()) raw.seed = message.seed();
  if (message.has_truncate()) raw.truncate = message.truncate();
  for (const auto& [id, bias] : message.logit_bias()) raw.logit_bias.push_back({id, bias});
  return raw;
}

absl::StatusOr<std::optional<grammar::Constraint>> ReadConstraint(const v1::Parameters& message) {
  using Kind = grammar::Constraint::Kind;
  std::vector<grammar::Constraint> given;
  if (message.has_json_schema()) {
    given.push_back(
        {.kind = Kind::kJsonSchema, .text = message.json_schema(), .field = "json_schema"});
  }
  if (message.json_object()) given.push_back({.kind = Kind::kJsonObject, .field = "json_object"});
  if (message.has_regex()) {
    given.push_back({.kind = Kind::kRegex, .text = message.regex(), .field = "regex"});
  }
  if (const auto& texts = message.allowed_texts(); !texts.empty()) {
    given.push_back({.kind = Kind::kChoices,
                     .choices = {texts.begin(), texts.end()},
                     .field = "allowed_texts"});
  }
  if (message.has_ebnf()) {
    given.push_back({.kind = Kind::kEbnf, .text = message.ebnf(), .field = "ebnf"});
  }
  if (given.empty()) return std::nullopt;
  if (given.size() == 1) return std::move(given.front());
  return engine::InvalidField(given[0].field, "and `", given[1].field, "` exclude each other");
}

absl::StatusOr<chat::ToolChoice::Mode> ReadMode(const v1::ToolChoice& message) {
  using Mode = chat::ToolChoice::Mode;
  switch (message.mode()) {
    case v1::ToolChoice::MODE_UNSPECIFIED:
      return message.name().empty() ? Mode::kAuto : Mode::kNamed;
    case v1::ToolChoice::MODE_AUTO:
      return Mode::kAuto;
    case v1::ToolChoice::MODE_NONE:
      return Mode::kNone;
    case v1::ToolChoice::MODE_REQUIRED:
      return Mode::kRequired;
    case v1::ToolChoice::MODE_NAMED:
      return Mode::kNamed;
    default:
      return engine::InvalidField("tool_choice.mode", "has the unknown value ",
                                  static_cast<int>(message.mode()));
  }
}

absl::StatusOr<chat::ToolChoice> ReadToolChoice(const v1::ToolChoice& message) {
  ABSL_ASSIGN_OR_RETURN(const chat::ToolChoice::Mode mode, ReadMode(message));
  const bool is_named = mode == chat::ToolChoice::Mode::kNamed;
  if (is_named == message.name().empty()) {
    return engine::InvalidField("tool_choice.name", "must be set for MODE_NAMED, and for no other");
  }
  if (is_named && !message.allowed().empty()) {
    return engine::InvalidField("tool_choice.name", "and `tool_choice.allowed` exclude each other");
  }
  return chat::ToolChoice{.mode = mode,
                          .name = message.name(),
                          .allowed = {message.allowed().begin(), message.allowed().end()}};
}

chat::ChatMessage ReadMessage(const v1::Message& message) {
  chat::ChatMessage turn{.role = message.role(), .content = message.content()};
  if (message.has_name()) turn.name = message.name();
  if (message.has_reasoning()) turn.reasoning = message.reasoning();
  for (const v1::ToolCall& call : message.tool_calls()) {
    turn.tool_calls.push_back(
        {.id = call.id(), .name = call.name(), .arguments = call.arguments()});
  }
  if (message.has_tool_call_id()) turn.tool_call_id = message.tool_call_id();
  return turn;
}

// A client whose stubs lack the fields for reasoning would lose it if it left the text. So that
// happens by default only in a request with a field that is as new as those.
bool SeparatesReasoning(const v1::Chat& message, bool is_constrained) {
  if (message.has_separate_reasoning()) return message.separate_reasoning();
  return is_constrained || !message.tools().empty() || !message.reasoning_effort().empty() ||
         message.has_reasoning_budget();
}

absl::StatusOr<chat::Chat> ReadChat(const v1::Chat& message, bool is_constrained = false) {
  chat::Chat chat{
      .continue_final_message = message.continue_final_message(),
      .chat_template_kwargs = message.chat_template_kwargs(),
      .parallel_tool_calls = !message.has_parallel_tool_calls() || message.parallel_tool_calls(),
      .reasoning_effort = message.reasoning_effort(),
      .separate_reasoning = SeparatesReasoning(message, is_constrained)};
  if (message.has_add_generation_prompt())
    chat.add_generation_prompt = message.add_generation_prompt();
  if (message.has_reasoning_budget()) chat.reasoning_budget = message.reasoning_budget();
  for (const v1::Message& turn : message.messages()) chat.messages.push_back(ReadMessage(turn));
  for (const v1::Tool& tool : message.tools()) {
    chat.tools.push_back({.name = tool.name(),
                          .description = tool.description(),
                          .parameters = tool.parameters(),
                          .strict = tool.strict()});
  }
  ABSL_ASSIGN_OR_RETURN(chat.tool_choice, ReadToolChoice(message.tool_choice()));
  return chat;
}

std::vector<TokenId> ReadIds(const v1::TokenIds& message) {
  return {message.ids().begin(), message.ids().end()};
}

template <typename Request>
absl::StatusOr<engine::Prompt> ReadAnyPrompt(const Request& message, bool is_constrained) {
  if (message.has_input_ids()) return engine::Prompt(ReadIds(message.input_ids()));
  if (!message.has_chat()) return engine::Prompt(message.inputs());
  ABSL_ASSIGN_OR_RETURN(chat::Chat chat, ReadChat(message.chat(), is_constrained));
  return engine::Prompt(std::move(chat));
}

}  // namespace

absl::StatusOr<engine::RawRequest> ReadRequest(const v1::GenerateRequest& message) {
  engine::RawRequest request{.parameters = ReadParameters(message.parameters()),
                             .names = {.choices = "n"}};
  std::optional<grammar::Constraint>& constraint = request.parameters.constraint;
  ABSL_ASSIGN_OR_RETURN(constraint, ReadConstraint(message.parameters()));
  ABSL_ASSIGN_OR_RETURN(request.prompt, ReadAnyPrompt(message, constraint.has_value()));
  return request;
}

absl::StatusOr<engine::TokenizeRequest> ReadRequest(const v1::TokenizeRequest& message) {
  engine::TokenizeRequest request{.prompt = message.inputs()};
  if (message.has_chat()) {
    ABSL_ASSIGN_OR_RETURN(request.prompt, ReadChat(message.chat()));
  }
  if (message.has_add_special_tokens()) request.add_special_tokens = message.add_special_tokens();
  return request;
}

absl::StatusOr<engine::Prompt> ReadPrompt(const v1::ScoreRequest& message) {
  return ReadAnyPrompt(message, /*is_constrained=*/false);
}

engine::EmbedRequest ReadRequest(const v1::EmbedRequest& message) {
  engine::EmbedRequest request{
      .add_special_tokens = !message.has_add_special_tokens() || message.add_special_tokens(),
      .cache_salt = message.cache_salt(),
      .user = message.user(),
      .adapter_id = message.adapter_id()};
  if (message.has_dimensions()) request.dimensions = message.dimensions();
  if (message.has_truncate()) request.truncate = message.truncate();
  for (const v1::EmbedInput& input : message.inputs()) {
    request.inputs.push_back(input.has_ids() ? engine::EmbeddingInput(ReadIds(input.ids()))
                                             : engine::EmbeddingInput(input.text()));
  }
  return request;
}

}  // namespace nybble::grpc_api
