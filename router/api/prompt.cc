#include "router/api/prompt.h"

#include <algorithm>
#include <string>
#include <utility>
#include <variant>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "router/api/field_checks.h"
#include "router/api/output_decoder.h"

namespace nybble {
namespace {

absl::Status CheckTextSize(std::string_view field, std::string_view text) {
  if (text.size() <= kMaxInputBytes) return absl::OkStatus();
  return InvalidField(field, "may have at most ", kMaxInputBytes, " bytes, but has ", text.size());
}

absl::Status CheckChat(const Chat& chat) {
  if (chat.messages.empty()) return InvalidField("messages", "must not be empty");
  ABSL_RETURN_IF_ERROR(CheckCount("messages", chat.messages.size(), kMaxChatMessages));
  for (size_t i = 0; i < chat.messages.size(); ++i) {
    if (!chat.messages[i].role.empty()) continue;
    return InvalidField(absl::StrCat("messages[", i, "].role"), "is required");
  }
  if (chat.continue_final_message && chat.add_generation_prompt == true) {
    return InvalidField("continue_final_message", "and `add_generation_prompt` exclude each other");
  }
  return absl::OkStatus();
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
                                " tokens (--max-input-tokens), but has ", length,
                                "; shorten it or set `", names.truncate, "`", HowToRaise(limits)));
}

absl::StatusOr<std::string> Render(Chat chat, const ChatTemplate& chat_template) {
  absl::StatusOr<std::string> text = chat_template.Render(std::move(chat));
  if (text.ok()) return text;
  return WithCause(Cause::kChatTemplate, absl::InvalidArgumentError(text.status().message()));
}

}  // namespace

size_t PromptSize(const Prompt& prompt) {
  if (const auto* text = std::get_if<std::string>(&prompt)) return text->size();
  if (const auto* ids = std::get_if<std::vector<TokenId>>(&prompt)) return ids->size();
  constexpr size_t kMarkupBytes = 64;  // About what a template puts around a message.
  const Chat& chat = std::get<Chat>(prompt);
  size_t size = chat.chat_template_kwargs.size();
  for (const ChatMessage& message : chat.messages) {
    size += kMarkupBytes + message.role.size() + message.content.size();
    for (const auto& [key, value] : message.extras) size += value.size();
  }
  return size;
}

absl::Status PrecheckPrompt(const RawRequest& request, const RequestLimits& limits,
                            const Tokenizer& tokenizer) {
  const RawParameters& raw = request.parameters;
  const FieldNames& names = request.names;
  if (const auto* chat = std::get_if<Chat>(&request.prompt)) return CheckChat(*chat);
  const auto* text = std::get_if<std::string>(&request.prompt);
  if (text == nullptr) return absl::OkStatus();
  if (text->empty()) return InvalidField(names.inputs, "must not be empty");
  ABSL_RETURN_IF_ERROR(CheckTextSize(names.inputs, *text));
  const size_t fewest_tokens = text->size() / tokenizer.max_token_bytes();
  if (!raw.truncate && std::cmp_greater(fewest_tokens, limits.max_input_tokens)) {
    return PromptTooLong(names.inputs, names, absl::StrCat("at least ", fewest_tokens), limits);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<TokenId>> MakePrompt(RawRequest& request, const RequestLimits& limits,
                                                const Tokenizer& tokenizer,
                                                const ChatTemplate& chat_template) {
  if (Chat* chat = std::get_if<Chat>(&request.prompt)) {
    ABSL_ASSIGN_OR_RETURN(request.prompt, Render(std::move(*chat), chat_template));
    request.names.inputs = "messages";
    request.add_special_tokens =
        request.add_special_tokens.value_or(false);  // The template spells them out.
    ABSL_RETURN_IF_ERROR(PrecheckPrompt(request, limits, tokenizer));
  }
  const auto* text = std::get_if<std::string>(&request.prompt);
  const std::string_view field = text != nullptr ? request.names.inputs : request.names.input_ids;
  std::vector<TokenId> ids;
  if (text != nullptr) {
    absl::StatusOr<Encoding> encoding =
        tokenizer.Encode(*text, {.add_special_tokens = request.add_special_tokens.value_or(true)});
    if (!encoding.ok())
      return InvalidField(field, "cannot be tokenized: ", encoding.status().message());
    ids = std::move(encoding->ids);
  } else {
    ids = std::get<std::vector<TokenId>>(std::move(request.prompt));
  }

  if (const auto keep = request.parameters.truncate; keep && std::ssize(ids) > *keep) {
    ids = std::vector<TokenId>(ids.end() - *keep, ids.end());
  }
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
                     max_new_tokens, HowToRaise(limits)));
  }
  ABSL_RETURN_IF_ERROR(CheckRange(names.min_new_tokens, raw.min_new_tokens, 0, max_new_tokens));
  return max_new_tokens;
}

absl::StatusOr<Tokenized> TokenizePrompt(TokenizeRequest request, const RequestLimits& /*limits*/,
                                         const Tokenizer& tokenizer,
                                         const ChatTemplate& chat_template) {
  const bool is_chat = std::holds_alternative<Chat>(request.prompt);
  const std::string_view field = is_chat ? "messages" : "inputs";
  if (is_chat) {
    ABSL_RETURN_IF_ERROR(CheckChat(std::get<Chat>(request.prompt)));
    ABSL_ASSIGN_OR_RETURN(request.prompt,
                          Render(std::get<Chat>(std::move(request.prompt)), chat_template));
  }
  auto& text = std::get<std::string>(request.prompt);
  ABSL_RETURN_IF_ERROR(CheckTextSize(field, text));
  absl::StatusOr<Encoding> encoding =
      tokenizer.Encode(text, {.add_special_tokens = request.add_special_tokens.value_or(!is_chat),
                              .with_spans = request.with_spans});
  if (!encoding.ok()) {
    return InvalidField(field, "cannot be tokenized: ", encoding.status().message());
  }
  if (encoding->ids.size() > kMaxTokenizeTokens) {
    return InvalidField(field, "may have at most ", kMaxTokenizeTokens, " tokens, but has ",
                        encoding->ids.size());
  }
  return Tokenized{.text = std::move(text),
                   .tokens = DescribeTokens(tokenizer, encoding->ids),
                   .spans = std::move(encoding->spans)};
}

}  // namespace nybble
