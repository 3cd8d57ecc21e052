// Regular expressions, read here and written out again in a form that XGrammar reads faithfully.
//
// Given a client's own expression, XGrammar ignores anchors and unknown escapes, lets `.` match a
// line end, and within a JSON string can let it match a bare quote.

#ifndef NYBBLE_ROUTER_TEXT_GRAMMAR_PATTERN_H_
#define NYBBLE_ROUTER_TEXT_GRAMMAR_PATTERN_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace nybble::grammar {

inline constexpr char32_t kLastCodePoint = 0x10FFFF;

// The least and the most of something: characters, repeats, items or properties.
struct Count {
  static constexpr int64_t kUnbounded = INT32_MAX;

  bool is_empty() const { return min > max; }
  bool is_any() const { return min == 0 && max == kUnbounded; }
  bool Contains(const Count& other) const { return min <= other.min && other.max <= max; }
  void Narrow(const Count& other);

  int64_t min = 0;
  int64_t max = kUnbounded;
};

// Inclusive ranges of code points, ascending and apart.
using CharacterSet = std::vector<std::pair<char32_t, char32_t>>;

CharacterSet Merged(CharacterSet ranges);  // Takes ranges in any order.
CharacterSet Complement(const CharacterSet& set);
CharacterSet Without(const CharacterSet& set, CharacterSet removed);

// A node of an expression's tree.
struct Pattern {
  enum class Kind { kCharacter, kSequence, kChoice, kRepeat, kStart, kEnd };

  static Pattern OneOf(CharacterSet set) { return {Kind::kCharacter, std::move(set)}; }
  static Pattern Repeat(Pattern part, Count count) {
    return {Kind::kRepeat, {}, {std::move(part)}, count};
  }
  static Pattern AnyText(Count length = {}) { return Repeat(OneOf({{0, kLastCodePoint}}), length); }

  Kind kind = Kind::kSequence;
  CharacterSet characters;     // Of kCharacter.
  std::vector<Pattern> parts;  // A kRepeat has one.
  Count count;                 // Of kRepeat.
};

// Reads ECMAScript's syntax, and Python's names of groups, \A and \Z. An error's message names what
// is not supported, such as "a lookahead", and quotes nothing.
absl::StatusOr<Pattern> ParsePattern(std::string_view text);

// Removes the anchors, to give a pattern for the whole text. With `opens_start` or `opens_end`, any
// text may lie beyond an end that has no anchor. Gives nothing if an anchor is not at an end.
std::optional<Pattern> Unanchored(Pattern pattern, bool opens_start, bool opens_end);

// The rest take patterns without anchors.

// The pattern narrowed to texts of this length, if that takes no more than bounding one repeat.
std::optional<Pattern> WithLength(Pattern pattern, Count length);

bool MayContain(const Pattern& pattern, char32_t character);

// The places, with counted repeats written out, at which most words may stand. For each, compiling
// walks much of the vocabulary.
int64_t CostlyPlaces(const Pattern& pattern);

// Names of letters, digits and a few marks that are none of `names`, nor the start of one.
Pattern OtherNames(std::span<const std::string_view> names);

enum class Spelling {
  kPlain,
  kJsonString,  // Matches the text as it stands between JSON's quotes, with escapes.
};

// Gives nothing if no text that can be spelled so matches.
std::optional<std::string> WritePattern(const Pattern& pattern, Spelling spelling);

}  // namespace nybble::grammar

#endif  // NYBBLE_ROUTER_TEXT_GRAMMAR_PATTERN_H_
