#include "router/text/chat/model_format.h"

#include <algorithm>
#include <span>
#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace nybble::chat {
namespace {

template <typename Format>
absl::StatusOr<std::optional<const Format*>> ReadFlag(std::string_view flag, std::string_view value,
                                                      std::span<const Format> formats) {
  using Chosen = std::optional<const Format*>;
  if (value.empty() || absl::EqualsIgnoreCase(value, "auto")) return Chosen();
  if (absl::EqualsIgnoreCase(value, "none")) return Chosen(nullptr);
  std::string names = "auto, none";
  for (const Format& format : formats) {
    if (absl::EqualsIgnoreCase(value, format.name)) return Chosen(&format);
    absl::StrAppend(&names, ", ", format.name);
  }
  return absl::InvalidArgumentError(absl::StrCat(flag, " must be one of ", names));
}

parsers::ChatFormat Choose(std::string_view template_source, const FormatOverrides& overrides) {
  parsers::ChatFormat format = parsers::RecognizeChatFormat(template_source);
  format.calls = overrides.calls.value_or(format.calls);
  format.reasoning = overrides.reasoning.value_or(format.reasoning);
  if (format.calls == nullptr || format.calls->needs_reasoning.empty()) return format;
  const parsers::ReasoningFormat* needed = &*std::ranges::find(
      parsers::ReasoningFormats(), format.calls->needs_reasoning, &parsers::ReasoningFormat::name);
  if (!overrides.reasoning) format.reasoning = needed;
  if (format.reasoning != needed) format.calls = nullptr;
  return format;
}

}  // namespace

absl::StatusOr<FormatOverrides> ReadFormatFlags(std::string_view chat_format,
                                                std::string_view reasoning_format) {
  FormatOverrides overrides;
  ABSL_ASSIGN_OR_RETURN(overrides.calls,
                        ReadFlag("--chat-format", chat_format, parsers::CallFormats()));
  ABSL_ASSIGN_OR_RETURN(overrides.reasoning, ReadFlag("--reasoning-format", reasoning_format,
                                                      parsers::ReasoningFormats()));
  return overrides;
}

ModelFormat FindModelFormat(std::string_view template_source, const FormatOverrides& overrides,
                            const text::Tokenizer& tokenizer) {
  ModelFormat found{.format = Choose(template_source, overrides)};
  for (const TokenId id : tokenizer.added_ids()) {
    const std::string_view name = tokenizer.TokenBytes(id);
    if (found.format.calls != nullptr && name == found.format.calls->end_token) {
      found.end_of_calls = id;
    } else if (tokenizer.IsSpecial(id) && found.format.Spells(name)) {
      found.markers.push_back({.id = id, .name = std::string(name)});
    }
  }
  return found;
}

}  // namespace nybble::chat
