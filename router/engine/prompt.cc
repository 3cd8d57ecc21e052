#include "router/engine/prompt.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <variant>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "router/engine/field_checks.h"
#include "router/engine/output_decoder.h"
#include "router/engine/reply_plan.h"
#include "router/engine/truncation.h"

namespace nybble::engine {
namespace {

// LiteLLM and LangChain tell an overflow of the context by these words.
constexpr std::string_view kTooLong = ": the prompt is too long";

// A text is counted this many tokens past the limit, so that a near miss is told its exact length.
constexpr size_t kCountedExcess = size_t{1} << 16;

absl::Status CheckTextSize(std::string_view field, std::string_view text) {
  if (text.size() <= kMaxInputBytes) return absl::OkStatus();
  return WithCause(Cause::kContextLength, InvalidField(field, "may have at most ", kMaxInputBytes,
                                                       " bytes, but has ", text.size(), kTooLong));
}

absl::Status CheckChat(const chat::Chat& chat, std::string_view field) {
  if (chat.messages.empty()) return InvalidField(field, "must not be empty");
  ABSL_RETURN_IF_ERROR(CheckCount(field, chat.messages.size(), chat::kMaxChatMessages));
  for (size_t i = 0; i < chat.messages.size(); ++i) {
    if (!chat.messages[i].role.empty()) continue;
    return InvalidField(absl::StrCat("messages[", i, "].role"), "is required");
  }
  if (chat.continue_final_message && chat.add_generation_prompt == true) {
    return InvalidField("continue_final_message", "and `add_generation_prompt` exclude each other");
  }
  return CheckToolsAndReasoning(chat);
}

std::string_view HowToRaise(const RequestLimits& limits) {
  return limits.bounded_by_cache
             ? ". The KV cache holds no more; --kv-cache-memory and --kv-host-memory enlarge it"
             : "";
}

absl::Status PromptTooLong(std::string_view field, const FieldNames& names, std::string_view length,
                           const RequestLimits& limits) {
  return WithCause(Cause::kContextLength,
                   InvalidField(field, "may have at most ", limits.max_input_tokens,
                                " tokens (--max-input-tokens), but has ", length, kTooLong,
                                "; shorten it or set `", names.truncate, "`", HowToRaise(limits)));
}

size_t FewestTokens(std::string_view text, const text::Tokenizer& tokenizer) {
  return text.size() / tokenizer.max_token_bytes();
}

// How many tokens of the prompt to keep, if the request allows any to go.
std::optional<int> TokensToKeep(const RawParameters& raw, const RequestLimits& limits) {
  if (!raw.truncates_to_fit) return raw.truncate;
  const int total = limits.max_total_tokens;
  const int usual = std::min(raw.usual_new_tokens.value_or(1), total / 2);
  const int output = raw.max_new_tokens.value_or(std::max(raw.min_new_tokens, usual));
  // An output that no prompt leaves room for is refused later, by name.
  const int room = output < total ? total - output : total;
  return std::min({room, limits.max_input_tokens, raw.truncate.value_or(room)});
}

// Tokenizes the prompts of one request. Errors name `field`.
struct PromptEncoder {
  absl::StatusOr<jinja::Text> Render(chat::Chat chat) const {
    absl::StatusOr<jinja::Text> text = chat_template.Render(std::move(chat));
    if (text.ok()) return text;
    return WithCause(Cause::kChatTemplate, absl::InvalidArgumentError(text.status().message()));
  }

  // A plain text, or what Render made of a chat.
  absl::StatusOr<jinja::Text> TextOf(Prompt prompt) const {
    if (auto* text = std::get_if<std::string>(&prompt)) return jinja::Text(std::move(*text));
    return Render(std::get<chat::Chat>(std::move(prompt)));
  }

  // Gives nothing, and soon, for a text of more than `max_tokens`.
  absl::StatusOr<std::optional<text::Encoding>> Encode(const jinja::Text& text,
                                                       size_t max_tokens) const {
    ABSL_RETURN_IF_ERROR(CheckTextSize(field, text.bytes()));
    if (FewestTokens(text.bytes(), tokenizer) > max_tokens) return std::nullopt;
    const text::TokenGuard guard = chat_template.GuardFor(text);
    const bool is_guarded = is_chat && !limits.options.special_tokens_in_messages;
    absl::StatusOr<text::Encoding> encoding =
        tokenizer.Encode(text.bytes(),
                         {.add_special_tokens =
                              add_special_tokens.value_or(!is_chat),  // A template spells them out.
                          .with_spans = with_spans,
                          .guard = is_guarded ? &guard : nullptr,
                          .max_tokens = max_tokens,
                          .abandoned = abandoned});
    if (encoding.ok()) return *std::move(encoding);
    if (absl::IsOutOfRange(encoding.status())) return std::nullopt;
    if (absl::IsCancelled(encoding.status())) return encoding.status();
    return InvalidField(field, "cannot be tokenized: ", encoding.status().message());
  }

  const RequestLimits& limits;
  const text::Tokenizer& tokenizer;
  const chat::ChatTemplate& chat_template;
  const std::function<bool()>& abandoned;
  std::string_view field;
  bool is_chat = false;
  std::optional<bool> add_special_tokens;
  bool with_spans = false;
};

absl::StatusOr<std::vector<TokenId>> EncodeEmptyPrompt(const PromptEncoder& encoder) {
  const std::span<const TokenId> prefix = encoder.tokenizer.prefix();
  if (!prefix.empty()) return std::vector(prefix.begin(), prefix.end());
  if (encoder.limits.bos_token_id) return std::vector{*encoder.limits.bos_token_id};
  return InvalidField(encoder.field, "must not be empty: the model has no BOS token to start from");
}

absl::StatusOr<std::vector<TokenId>> EncodeTruncatedChat(const chat::Chat& chat, size_t keep,
                                                         const PromptEncoder& encoder) {
  const auto encode = [&](chat::Chat shortened) -> absl::StatusOr<IdsIfFitting> {
    ABSL_ASSIGN_OR_RETURN(const jinja::Text text, encoder.Render(std::move(shortened)));
    if (text.bytes().size() > kMaxInputBytes) return std::nullopt;
    ABSL_ASSIGN_OR_RETURN(std::optional<text::Encoding> encoding, encoder.Encode(text, keep));
    return encoding ? IdsIfFitting(std::move(encoding->ids)) : std::nullopt;
  };
  ABSL_ASSIGN_OR_RETURN(IdsIfFitting ids, TruncateChat(chat, encode));
  if (ids) return *std::move(ids);
  return WithCause(Cause::kContextLength,
                   InvalidField(encoder.field, "cannot be truncated to ", keep, " tokens", kTooLong,
                                " even with only the system prompt and the end of the last turn"));
}

// Consumes the request's prompt. A chat is truncated already, and other prompts are not.
absl::StatusOr<std::vector<TokenId>> EncodePrompt(RawRequest& request, std::optional<int> keep,
                                                  const PromptEncoder& encoder) {
  Prompt prompt = std::move(request.prompt);
  if (auto* ids = std::get_if<std::vector<TokenId>>(&prompt)) return std::move(*ids);
  if (PromptSize(prompt) == 0) return EncodeEmptyPrompt(encoder);
  if (encoder.is_chat && keep)
    return EncodeTruncatedChat(std::get<chat::Chat>(prompt), *keep, encoder);

  ABSL_ASSIGN_OR_RETURN(const jinja::Text text, encoder.TextOf(std::move(prompt)));
  const size_t counted =
      keep ? text::EncodeOptions().max_tokens : encoder.limits.max_input_tokens + kCountedExcess;
  ABSL_ASSIGN_OR_RETURN(std::optional<text::Encoding> encoding, encoder.Encode(text, counted));
  if (encoding) return std::move(encoding->ids);
  return PromptTooLong(encoder.field, request.names, absl::StrCat("more than ", counted),
                       encoder.limits);
}

}  // namespace

size_t PromptSize(const Prompt& prompt) {
  if (const auto* text = std::get_if<std::string>(&prompt)) return text->size();
  if (const auto* ids = std::get_if<std::vector<TokenId>>(&prompt)) return ids->size();
  constexpr size_t kMarkupBytes = 64;  // About what a template puts around a message.
  const chat::Chat& chat = std::get<chat::Chat>(prompt);
  size_t size = chat.chat_template_kwargs.size() + chat.reasoning_effort.size() +
                chat.tool_choice.name.size();
  for (const chat::ChatMessage& message : chat.messages) {
    size += kMarkupBytes + message.role.size() + message.content.size();
    for (const auto* extra : {&message.name, &message.reasoning, &message.tool_call_id}) {
      if (*extra) size += (*extra)->size();
    }
    for (const chat::ToolCall& call : message.tool_calls) {
      size += kMarkupBytes + call.id.size() + call.name.size() + call.arguments.size();
    }
  }
  for (const chat::Tool& tool : chat.tools) {
    size += kMarkupBytes + tool.name.size() + tool.description.size() + tool.parameters.size();
  }
  for (const std::string& name : chat.tool_choice.allowed) size += kMarkupBytes + name.size();
  return size;
}

absl::Status PrecheckPrompt(const RawRequest& request, const RequestLimits& limits,
                            const text::Tokenizer& tokenizer) {
  const RawParameters& raw = request.parameters;
  const FieldNames& names = request.names;
  if (const auto* chat = std::get_if<chat::Chat>(&request.prompt))
    return CheckChat(*chat, names.messages);
  const auto* text = std::get_if<std::string>(&request.prompt);
  if (text == nullptr) return absl::OkStatus();
  if (text->empty() && !raw.allows_empty_prompt) {
    return InvalidField(names.inputs, "must not be empty");
  }
  ABSL_RETURN_IF_ERROR(CheckTextSize(names.inputs, *text));
  const size_t fewest_tokens = FewestTokens(*text, tokenizer);
  if (!raw.truncate && !raw.truncates_to_fit &&
      std::cmp_greater(fewest_tokens, limits.max_input_tokens)) {
    return PromptTooLong(names.inputs, names, absl::StrCat("at least ", fewest_tokens), limits);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<TokenId>> MakePrompt(RawRequest& request, const RequestLimits& limits,
                                                const text::Tokenizer& tokenizer,
                                                const chat::ChatTemplate& chat_template,
                                                const std::function<bool()>& abandoned) {
  const bool is_chat = std::holds_alternative<chat::Chat>(request.prompt);
  std::string_view field = is_chat ? request.names.messages : request.names.inputs;
  if (std::holds_alternative<std::vector<TokenId>>(request.prompt)) field = request.names.input_ids;
  const PromptEncoder encoder{.limits = limits,
                              .tokenizer = tokenizer,
                              .chat_template = chat_template,
                              .abandoned = abandoned,
                              .field = field,
                              .is_chat = is_chat,
                              .add_special_tokens = request.add_special_tokens};
  const std::optional<int> keep = TokensToKeep(request.parameters, limits);
  ABSL_ASSIGN_OR_RETURN(std::vector<TokenId> ids, EncodePrompt(request, keep, encoder));
  if (keep) TruncateIds(tokenizer.prefix(), *keep, ids);
  if (ids.empty()) return InvalidField(field, "must have at least one token");
  if (std::ssize(ids) > limits.max_input_tokens) {
    return PromptTooLong(field, request.names, absl::StrCat(ids.size()), limits);
  }
  ABSL_RETURN_IF_ERROR(CheckTokenIds(field, ids, limits.vocab_size));
  return ids;
}

absl::StatusOr<int> MakeMaxNewTokens(const RawParameters& raw, const FieldNames& names,
                                     int prompt_length, const RequestLimits& limits) {
  const int total = limits.max_total_tokens;
  const int room = total - prompt_length;
  const int max_new_tokens = raw.max_new_tokens.value_or(
      std::min(room, std::max(raw.min_new_tokens, raw.usual_new_tokens.value_or(room))));
  if (max_new_tokens > room) {
    return WithCause(
        Cause::kContextLength,
        InvalidField(names.max_new_tokens, "may be at most ", room, " after a prompt of ",
                     prompt_length, " tokens (--max-total-tokens is ", total, "), but is ",
                     max_new_tokens, kTooLong, " for that", HowToRaise(limits)));
  }
  ABSL_RETURN_IF_ERROR(CheckRange(names.min_new_tokens, raw.min_new_tokens, 0, max_new_tokens));
  return max_new_tokens;
}

absl::StatusOr<Tokenized> TokenizePrompt(TokenizeRequest request, const RequestLimits& limits,
                                         const text::Tokenizer& tokenizer,
                                         const chat::ChatTemplate& chat_template,
                                         const std::function<bool()>& abandoned) {
  const bool is_chat = std::holds_alternative<chat::Chat>(request.prompt);
  const std::string_view field = is_chat ? "messages" : "inputs";
  if (is_chat) {
    ABSL_RETURN_IF_ERROR(CheckChat(std::get<chat::Chat>(request.prompt), field));
  }
  const PromptEncoder encoder{.limits = limits,
                              .tokenizer = tokenizer,
                              .chat_template = chat_template,
                              .abandoned = abandoned,
                              .field = field,
                              .is_chat = is_chat,
                              .add_special_tokens = request.add_special_tokens,
                              .with_spans = request.with_spans};
  ABSL_ASSIGN_OR_RETURN(jinja::Text text, encoder.TextOf(std::move(request.prompt)));
  ABSL_ASSIGN_OR_RETURN(std::optional<text::Encoding> encoding,
                        encoder.Encode(text, kMaxTokenizeTokens));
  if (!encoding) {
    return InvalidField(field, "may have at most ", kMaxTokenizeTokens, " tokens, but has more");
  }
  return Tokenized{.text = std::move(text).TakeBytes(),
                   .tokens = DescribeTokens(tokenizer, encoding->ids),
                   .spans = std::move(encoding->spans)};
}

}  // namespace nybble::engine
