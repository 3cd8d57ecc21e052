#include "tests/ptx/tokens.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "tests/ptx/syntax.h"

namespace ptx {
namespace {

bool IsInWord(char letter) {
  return absl::ascii_isalnum(letter) || letter == '_' || letter == '$' || letter == '%' ||
         letter == '.';
}

std::string_view FirstToken(std::string_view rest) {
  rest = absl::StripLeadingAsciiWhitespace(rest);
  while (rest.starts_with("//")) {
    rest = absl::StripLeadingAsciiWhitespace(rest.substr(std::min(rest.find('\n'), rest.size())));
  }
  if (rest.starts_with('"')) return rest.substr(0, std::min(rest.find('"', 1), rest.size()) + 1);
  size_t length = 0;
  while (length < rest.size()) {
    if (IsInWord(rest[length])) {
      ++length;
    } else if (rest.substr(length).starts_with("::")) {  // As in ".shared::cta".
      length += 2;
    } else {
      break;
    }
  }
  return rest.substr(0, std::max<size_t>(length, 1));
}

}  // namespace

absl::Status ErrorAt(std::string_view text, std::string_view place, std::string_view message) {
  const std::string_view before = text.substr(0, place.data() - text.data());
  std::string_view line = text.substr(before.rfind('\n') + 1);
  line = absl::StripAsciiWhitespace(line.substr(0, line.find('\n')));
  return absl::InvalidArgumentError(absl::StrFormat(
      "line %d of the PTX: %s: %s", std::ranges::count(before, '\n') + 1, message, line));
}

Tokens::Tokens(std::string_view text) : text_(text), next_(FirstToken(text)) {}

bool Tokens::NextIsName() const {
  return !next_.empty() && IsInWord(next_[0]) && !absl::ascii_isdigit(next_[0]) && next_[0] != '.';
}

std::string_view Tokens::Take() {
  const size_t end = next_.data() - text_.data() + next_.size();
  return std::exchange(next_, FirstToken(text_.substr(end)));
}

bool Tokens::Accept(std::string_view token) {
  if (next_ != token) return false;
  Take();
  return true;
}

absl::Status Tokens::Expect(std::string_view token) {
  return Accept(token) ? absl::OkStatus() : Unexpected(absl::StrCat("'", token, "'"));
}

absl::StatusOr<std::string_view> Tokens::TakeName() {
  if (!NextIsName()) return Unexpected("a name");
  return Take();
}

absl::StatusOr<uint64_t> Tokens::TakeNumber() {
  std::string_view digits = next_;
  if (digits.ends_with('U')) digits.remove_suffix(1);
  const bool hexadecimal = digits.starts_with("0x");
  const bool octal = !hexadecimal && digits.size() > 1 && digits[0] == '0';
  if (hexadecimal) digits.remove_prefix(2);
  uint64_t number = 0;
  const auto [end, error] =
      std::from_chars(digits.begin(), digits.end(), number, hexadecimal ? 16 : 10);
  if (octal || error != std::errc() || end != digits.end()) {
    return Unexpected("a decimal or hexadecimal integer");
  }
  Take();
  return number;
}

absl::Status Tokens::Unexpected(std::string_view expected) const {
  const std::string found = next_.empty() ? "the end" : absl::StrCat("'", next_, "'");
  return ErrorAt(text_, next_, absl::StrCat("expected ", expected, ", but found ", found));
}

}  // namespace ptx
