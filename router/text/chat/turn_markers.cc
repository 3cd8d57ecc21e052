#include "router/text/chat/turn_markers.h"

#include <algorithm>
#include <initializer_list>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"

namespace nybble::chat {
namespace {

bool ContainsAny(std::string_view text, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts,
                             [&](std::string_view part) { return absl::StrContains(text, part); });
}

// Tells markup from the plain words and runs of spaces that some vocabularies add as tokens.
bool LooksLikeMarkup(std::string_view name) {
  return ContainsAny(name, {"<", "[", "|", "#"}) && std::ranges::any_of(name, absl::ascii_isalnum);
}

bool IsTagWithinTurn(std::string_view name) {
  return name.starts_with('<') && !ContainsAny(name, {"|", "｜"}) &&
         ContainsAny(name, {"think", "tool", "arg_"});
}

// A template may put such a name together from the role, as Phi-4-mini's does, and so never spell
// it.
bool NamesSpeaker(std::string_view name) {
  return ContainsAny(absl::AsciiStrToLower(name),
                     {"system", "developer", "user", "assistant", "tool_response"});
}

}  // namespace

TurnMarkers FindTurnMarkers(std::string_view source, const text::Tokenizer& tokenizer) {
  TurnMarkers markers;
  for (const TokenId id : tokenizer.added_ids()) {
    const std::string_view name = absl::StripAsciiWhitespace(tokenizer.TokenBytes(id));
    if (tokenizer.IsSpecial(id) || !LooksLikeMarkup(name)) continue;
    const bool is_tag = IsTagWithinTurn(name);
    if (is_tag) markers.tags.emplace_back(tokenizer.TokenBytes(id));
    if (is_tag || NamesSpeaker(name) || absl::StrContains(source, name)) markers.ids.push_back(id);
  }
  std::ranges::sort(markers.ids);
  return markers;
}

}  // namespace nybble::chat
