#include <utf8proc.h>

#include <algorithm>
#include <charconv>
#include <cstddef>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "router/text/grammar/pattern.h"

namespace nybble::grammar {
namespace {

using Kind = Pattern::Kind;

constexpr int kMaxGroupDepth = 32;

CharacterSet Single(char32_t character) { return {{character, character}}; }
bool IsSingle(const CharacterSet& set) {
  return set.size() == 1 && set.front().first == set.front().second;
}

// What \d, \w or \s matches. Empty for another letter.
CharacterSet NamedSet(char letter) {
  if (letter == 'd') return {{'0', '9'}};
  if (letter == 'w') return {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
  if (letter != 's') return {};
  return {{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680}, {0x2000, 0x200A},
          {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};
}

// After a fault the rest of the text is dropped, so every loop ends.
class Parser {
 public:
  explicit Parser(std::string_view text) : rest_(text) {}

  absl::StatusOr<Pattern> Parse() {
    Pattern pattern = ReadChoice(0);
    if (!rest_.empty()) Fail("a closing parenthesis too many");
    if (!status_.ok()) return status_;
    return pattern;
  }

 private:
  void Fail(std::string_view what) {
    status_.Update(absl::InvalidArgumentError(what));
    rest_ = "";
  }

  bool Take(std::string_view text) { return absl::ConsumePrefix(&rest_, text); }

  Pattern ReadChoice(int depth) {
    if (depth > kMaxGroupDepth) Fail("groups nested more than 32 deep");
    Pattern choice{Kind::kChoice};
    do {
      Pattern sequence;
      while (!rest_.empty() && rest_.front() != '|' && rest_.front() != ')') {
        Pattern atom = ReadAtom(depth);
        if (const std::optional<Count> count = ReadQuantifier()) {
          atom = Pattern::Repeat(std::move(atom), *count);
          Take("?");  // A lazy repeat matches the same texts.
        }
        sequence.parts.push_back(std::move(atom));
      }
      choice.parts.push_back(std::move(sequence));
    } while (Take("|"));
    if (choice.parts.size() == 1) return std::move(choice.parts.front());
    return choice;
  }

  Pattern ReadAtom(int depth) {
    if (Take("^") || Take("\\A")) return {Kind::kStart};
    if (Take("$") || Take("\\Z") || Take("\\z")) return {Kind::kEnd};
    if (Take("(")) return ReadGroup(depth);
    if (Take("[")) return Pattern::OneOf(ReadClass());
    if (Take("."))
      return Pattern::OneOf(Complement({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}));
    if (Take("\\b") || Take("\\B")) Fail("a word boundary");
    if (ReadQuantifier()) Fail("a quantifier that follows no character or group");
    return Pattern::OneOf(ReadCharacters());
  }

  Pattern ReadGroup(int depth) {
    if (Take("?=") || Take("?!")) Fail("a lookahead");
    if (Take("?<=") || Take("?<!")) Fail("a lookbehind");
    if (Take("?<") || Take("?P<")) {
      while (!rest_.empty() && !Take(">")) rest_.remove_prefix(1);
    } else if (!Take("?:") && Take("?")) {
      Fail("a flag or a special group");
    }
    Pattern group = ReadChoice(depth + 1);
    if (!Take(")")) Fail("a group that is not closed");
    return group;
  }

  std::optional<Count> ReadQuantifier() {
    if (Take("*")) return Count();
    if (Take("+")) return Count{.min = 1};
    if (Take("?")) return Count{.max = 1};
    const std::string_view start = rest_;
    if (!Take("{")) return std::nullopt;
    const std::optional<int64_t> min = ReadNumber(10);
    const std::optional<int64_t> max = Take(",") ? ReadNumber(10) : min;
    if ((!min && !max) || !Take("}")) {
      rest_ = start;  // The brace is an ordinary character.
      return std::nullopt;
    }
    const Count count{min.value_or(0), max.value_or(Count::kUnbounded)};
    if (count.is_empty()) Fail("a repeat whose least is above its most");
    return count;
  }

  std::optional<int64_t> ReadNumber(int base, size_t max_digits = 9) {
    uint32_t number = 0;
    const std::string_view digits = rest_.substr(0, max_digits);
    const char* begin = std::to_address(digits.begin());
    const auto [end, error] = std::from_chars(begin, begin + digits.size(), number, base);
    if (error != std::errc()) return std::nullopt;
    rest_.remove_prefix(end - begin);
    if (base == 10 && !rest_.empty() && absl::ascii_isdigit(rest_.front()))
      Fail("a repeat of a billion or more");
    return number;
  }

  CharacterSet ReadClass() {
    const bool negated = Take("^");
    CharacterSet ranges;
    while (!rest_.empty() && rest_.front() != ']') {
      CharacterSet item = ReadCharacters();
      if (IsSingle(item) && !rest_.starts_with("-]") && Take("-")) {
        const CharacterSet last = ReadCharacters();
        if (!IsSingle(last) || last.front().first < item.front().first) {
          Fail("a range of characters that is out of order");
          break;
        }
        item.front().second = last.front().first;
      }
      ranges.insert(ranges.end(), item.begin(), item.end());
    }
    if (!Take("]")) Fail("a class that is not closed");
    ranges = Merged(std::move(ranges));
    return negated ? Complement(ranges) : ranges;
  }

  // One character, or an escape.
  CharacterSet ReadCharacters() {
    if (Take("\\") && !rest_.empty() && absl::ascii_isalnum(rest_.front())) return ReadEscape();
    utf8proc_int32_t character = 0;
    const utf8proc_ssize_t size = utf8proc_iterate(reinterpret_cast<const uint8_t*>(rest_.data()),
                                                   std::ssize(rest_), &character);
    if (size <= 0) {
      Fail("an unfinished character");
      return {};
    }
    rest_.remove_prefix(size);
    return Single(character);
  }

  CharacterSet ReadEscape() {
    constexpr std::string_view kLetters = "nrtfvb";
    constexpr std::string_view kControls = "\n\r\t\f\v\b";
    const char letter = rest_.front();
    rest_.remove_prefix(1);
    if (const CharacterSet set = NamedSet(absl::ascii_tolower(letter)); !set.empty())
      return absl::ascii_isupper(letter) ? Complement(set) : set;
    if (const size_t at = kLetters.find(letter); at != std::string_view::npos)
      return Single(kControls[at]);
    if (letter == 'x' || letter == 'u' || letter == 'U') return ReadCodePoint(letter);
    if (letter == '0' && (rest_.empty() || !absl::ascii_isdigit(rest_.front()))) return Single(0);
    if (letter == 'p' || letter == 'P') Fail("a Unicode property");
    if (letter == 'k' || absl::ascii_isdigit(letter)) Fail("a backreference");
    Fail("an unknown escape");
    return {};
  }

  CharacterSet ReadCodePoint(char letter) {
    const bool braced = Take("{");
    const size_t digits = braced ? 6 : letter == 'x' ? 2 : letter == 'u' ? 4 : 8;
    const size_t left = rest_.size();
    const std::optional<int64_t> code = ReadNumber(16, digits);
    if (code && *code <= kLastCodePoint && (braced ? Take("}") : left - rest_.size() == digits))
      return Single(*code);
    Fail("an escape that gives no character");
    return {};
  }

  std::string_view rest_;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<Pattern> ParsePattern(std::string_view text) { return Parser(text).Parse(); }

}  // namespace nybble::grammar
