#include "router/text/grammar/pattern.h"

#include <algorithm>
#include <cstddef>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace nybble::grammar {
namespace {

using Kind = Pattern::Kind;

bool Has(const CharacterSet& set, char32_t character) {
  return std::ranges::any_of(set, [=](const auto& range) {
    return range.first <= character && character <= range.second;
  });
}

bool HasNode(const Pattern& pattern, Kind kind) {
  return pattern.kind == kind || std::ranges::any_of(pattern.parts, [=](const Pattern& part) {
           return HasNode(part, kind);
         });
}

// Removes the anchor at one end of each alternative, and if `opens`, pads those that have none.
void ResolveEnd(Pattern& pattern, Kind anchor, bool opens) {
  const bool at_start = anchor == Kind::kStart;
  if (pattern.kind == anchor) {
    pattern = Pattern();
  } else if (pattern.kind == Kind::kChoice && HasNode(pattern, anchor)) {
    for (Pattern& part : pattern.parts) ResolveEnd(part, anchor, opens);
  } else if (pattern.kind == Kind::kSequence && HasNode(pattern, anchor)) {
    ResolveEnd(at_start ? pattern.parts.front() : pattern.parts.back(), anchor, opens);
  } else if (opens) {
    Pattern padded{.parts = {std::move(pattern)}};
    padded.parts.insert(at_start ? padded.parts.begin() : padded.parts.end(), Pattern::AnyText());
    pattern = std::move(padded);
  }
}

int64_t Capped(int64_t count) { return std::min(count, Count::kUnbounded); }

// Whether this is a character that much of a vocabulary consists of.
bool SpellsWords(const Pattern& pattern) {
  return std::ranges::all_of(std::string_view("aeiost"),
                             [&](char letter) { return Has(pattern.characters, letter); });
}

// How many copies of its part a repeat becomes.
int64_t Unrolled(const Count& count) {
  return count.max < Count::kUnbounded ? count.max : std::max<int64_t>(count.min, 1);
}

Count LengthOf(const Pattern& pattern) {
  if (pattern.kind == Kind::kCharacter) return {1, 1};
  Count length{pattern.kind == Kind::kChoice ? Count::kUnbounded : 0, 0};
  for (const Pattern& part : pattern.parts) {
    const Count next = LengthOf(part);
    length = pattern.kind == Kind::kChoice
                 ? Count{std::min(length.min, next.min), std::max(length.max, next.max)}
                 : Count{Capped(length.min + next.min), Capped(length.max + next.max)};
  }
  if (pattern.kind != Kind::kRepeat) return length;
  return {Capped(length.min * pattern.count.min), Capped(length.max * pattern.count.max)};
}

void ListInOrder(Pattern& pattern, std::vector<Pattern*>& parts) {
  if (pattern.kind != Kind::kSequence) return parts.push_back(&pattern);
  for (Pattern& part : pattern.parts) ListInOrder(part, parts);
}

const CharacterSet& NameCharacters() {
  static const CharacterSet& set = *new CharacterSet(
      Merged({{'a', 'z'}, {'A', 'Z'}, {'0', '9'}, {'_', '_'}, {'-', '.'}, {' ', ' '}}));
  return set;
}

// The texts that follow one of `names` from its character `depth` on, and end with the first
// character by which they leave all of them.
Pattern Departures(std::span<const std::string_view> names, size_t depth) {
  constexpr size_t kMaxDepth = 24;
  std::map<char, std::vector<std::string_view>> by_next;
  for (const std::string_view name : names) {
    if (depth < name.size() && Has(NameCharacters(), name[depth]))
      by_next[name[depth]].push_back(name);
  }
  Pattern choice{Kind::kChoice};
  CharacterSet taken;
  for (const auto& [next, followers] : by_next) {
    taken.emplace_back(next, next);
    if (depth == kMaxDepth) continue;
    choice.parts.push_back(
        {.parts = {Pattern::OneOf({taken.back()}), Departures(followers, depth + 1)}});
  }
  choice.parts.push_back(Pattern::OneOf(Without(NameCharacters(), std::move(taken))));
  return choice;
}

std::string WriteCharacter(char32_t character) {
  const auto code = static_cast<uint32_t>(character);
  if (code > 0xFFFF) return absl::StrFormat("\\U%08X", code);
  if (code < ' ' || code > '~') return absl::StrFormat("\\u%04X", code);
  const char ascii = static_cast<char>(code);
  return absl::StrCat(absl::StrContains("^$.*+?\\()[]{}|-", ascii) ? "\\" : "",
                      std::string_view(&ascii, 1));
}

// XGrammar turns a class into EBNF, in which a leading ^ loses its backslash, and a control
// character becomes \xHH, which would swallow a hex digit after it. So those go apart, and last.
void WriteClass(CharacterSet set, std::vector<std::string>& alternatives) {
  const auto printable = std::ranges::find_if(set, [](auto range) { return range.first >= ' '; });
  std::ranges::rotate(set, printable);
  if (!set.empty() && set.front().first == '^') {
    alternatives.push_back(WriteCharacter('^'));
    if (set.front().first++ == set.front().second) set.erase(set.begin());
  }
  if (set.empty()) return;
  std::string text;
  for (const auto& [first, last] : set) {
    absl::StrAppend(&text, WriteCharacter(first), first == last ? "" : "-" + WriteCharacter(last));
  }
  const bool is_single = set.size() == 1 && set.front().first == set.front().second;
  alternatives.push_back(is_single ? text : "[" + text + "]");
}

std::optional<std::string> Grouped(const std::vector<std::string>& alternatives) {
  if (alternatives.empty()) return std::nullopt;
  return absl::StrCat("(", absl::StrJoin(alternatives, "|"), ")");
}

std::optional<std::string> WriteSet(const CharacterSet& set, Spelling spelling) {
  constexpr std::pair<char, char> kEscapes[] = {{'"', '"'},  {'\\', '\\'}, {'\b', 'b'}, {'\f', 'f'},
                                                {'\n', 'n'}, {'\r', 'r'},  {'\t', 't'}};
  CharacterSet unwritable = {{0, 0}, {0xD800, 0xDFFF}};
  CharacterSet escaped;
  if (spelling == Spelling::kJsonString) {
    unwritable.emplace_back(0, 0x1F);
    for (const auto& [character, letter] : kEscapes) {
      unwritable.emplace_back(character, character);
      if (Has(set, character)) escaped.emplace_back(letter, letter);
    }
  }
  std::vector<std::string> alternatives;
  WriteClass(Without(set, std::move(unwritable)), alternatives);
  if (escaped.empty() && alternatives.size() == 1) return alternatives.front();
  if (!escaped.empty()) {
    WriteClass(Merged(std::move(escaped)), alternatives);
    alternatives.back().insert(0, "\\\\");
  }
  return Grouped(alternatives);
}

std::optional<std::string> WriteRepeat(const Pattern& repeat, Spelling spelling) {
  const auto [min, max] = repeat.count;
  const Pattern& part = repeat.parts.front();
  // With escapes it would be a choice, of which XGrammar checks each counted repeat token by token.
  const bool drops_escapes =
      spelling == Spelling::kJsonString && SpellsWords(part) && Unrolled(repeat.count) > 1;
  std::optional<std::string> text =
      drops_escapes
          ? WriteSet(Without(part.characters, {{0, 0x1F}, {'"', '"'}, {'\\', '\\'}}), spelling)
          : WritePattern(part, spelling);
  if (!text && min > 0) return std::nullopt;
  if (!text || text->empty() || max == 0) return "";
  if (part.kind != Kind::kCharacter) text = "(" + *text + ")";
  if (max < Count::kUnbounded) return absl::StrCat(*text, "{", min, ",", max, "}");
  return *text + (min == 0 ? "*" : min == 1 ? "+" : absl::StrCat("{", min, ",}"));
}

}  // namespace

void Count::Narrow(const Count& other) {
  min = std::max(min, other.min);
  max = std::min(max, other.max);
}

CharacterSet Merged(CharacterSet ranges) {
  std::ranges::sort(ranges);
  CharacterSet set;
  for (const auto& [first, last] : ranges) {
    if (set.empty() || first > set.back().second + 1) set.emplace_back(first, last);
    set.back().second = std::max(set.back().second, last);
  }
  return set;
}

CharacterSet Complement(const CharacterSet& set) {
  CharacterSet others;
  char32_t next = 0;
  for (const auto& [first, last] : set) {
    if (first > next) others.emplace_back(next, first - 1);
    next = last + 1;
  }
  if (next <= kLastCodePoint) others.emplace_back(next, kLastCodePoint);
  return others;
}

CharacterSet Without(const CharacterSet& set, CharacterSet removed) {
  for (const auto& range : Complement(set)) removed.push_back(range);
  return Complement(Merged(std::move(removed)));
}

std::optional<Pattern> Unanchored(Pattern pattern, bool opens_start, bool opens_end) {
  ResolveEnd(pattern, Kind::kStart, opens_start);
  ResolveEnd(pattern, Kind::kEnd, opens_end);
  if (HasNode(pattern, Kind::kStart) || HasNode(pattern, Kind::kEnd)) return std::nullopt;
  return pattern;
}

// The repeat that varies most is bounded so that the whole fits, however long the other parts are.
std::optional<Pattern> WithLength(Pattern pattern, Count length) {
  if (length.Contains(LengthOf(pattern))) return pattern;
  std::vector<Pattern*> parts;
  ListInOrder(pattern, parts);
  Pattern* widest = nullptr;
  for (Pattern* part : parts) {
    if (part->kind != Kind::kRepeat || part->parts.front().kind != Kind::kCharacter) continue;
    if (widest == nullptr || part->count.max >= widest->count.max) widest = part;
  }
  if (widest == nullptr) return std::nullopt;
  Count repeats = std::exchange(widest->count, {0, 0});
  const Count rest = LengthOf(pattern);
  repeats.Narrow({length.min - rest.min,
                  length.max == Count::kUnbounded ? length.max : length.max - rest.max});
  if (repeats.is_empty()) return std::nullopt;
  widest->count = repeats;
  return pattern;
}

bool MayContain(const Pattern& pattern, char32_t character) {
  return Has(pattern.characters, character) ||
         std::ranges::any_of(pattern.parts,
                             [=](const Pattern& part) { return MayContain(part, character); });
}

int64_t CostlyPlaces(const Pattern& pattern) {
  int64_t places = SpellsWords(pattern) ? 1 : 0;
  for (const Pattern& part : pattern.parts) places = Capped(places + CostlyPlaces(part));
  return pattern.kind == Kind::kRepeat ? Capped(places * Unrolled(pattern.count)) : places;
}

Pattern OtherNames(std::span<const std::string_view> names) {
  return {.parts = {Departures(names, 0), Pattern::Repeat(Pattern::OneOf(NameCharacters()), {})}};
}

std::optional<std::string> WritePattern(const Pattern& pattern, Spelling spelling) {
  if (pattern.kind == Kind::kCharacter) return WriteSet(pattern.characters, spelling);
  if (pattern.kind == Kind::kRepeat) return WriteRepeat(pattern, spelling);
  std::vector<std::string> texts;
  for (const Pattern& part : pattern.parts) {
    if (std::optional<std::string> text = WritePattern(part, spelling))
      texts.push_back(*std::move(text));
  }
  if (pattern.kind == Kind::kChoice) {
    const bool all_empty = !texts.empty() && std::ranges::all_of(texts, &std::string::empty);
    return all_empty ? "" : Grouped(texts);
  }
  if (texts.size() < pattern.parts.size()) return std::nullopt;
  return absl::StrJoin(texts, "");
}

}  // namespace nybble::grammar
