#include "router/text/parsers/value_reader.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "common/base/json.h"
#include "router/text/tokenizer/unicode.h"

namespace nybble::parsers {
namespace {

constexpr size_t kMostWordBytes = 4096;  // Of a number or a bare key, which are read in one piece.

bool IsWordByte(char byte) { return absl::ascii_isalnum(byte) || absl::StrContains("+-.", byte); }

bool IsJsonNumber(std::string_view word) {
  const auto take = [&word](std::string_view bytes) {
    return !word.empty() && absl::StrContains(bytes, word[0]) && !Take(1, word).empty();
  };
  const auto digits = [&word] { return Take(word.find_first_not_of("0123456789"), word); };
  take("-");
  const std::string_view whole = digits();
  if (whole.empty() || (whole.size() > 1 && whole[0] == '0')) return false;
  if (take(".") && digits().empty()) return false;
  if (take("eE")) {
    take("+-");
    if (digits().empty()) return false;
  }
  return word.empty();
}

// Reads a number, a truth value or null.
Scan ReadWord(std::string_view& text, std::string& json) {
  const size_t size = std::ranges::find_if_not(text, IsWordByte) - text.begin();
  if (size > kMostWordBytes) return Scan::kMismatch;
  if (size == text.size()) return Scan::kNeedsMore;
  const std::string_view word = Take(size, text);
  constexpr std::pair<std::string_view, std::string_view> kNames[] = {
      {"true", "True"}, {"false", "False"}, {"null", "None"}};
  for (const auto& [in_json, in_python] : kNames) {
    if (word != in_json && word != in_python) continue;
    json += in_json;
    return Scan::kDone;
  }
  if (!IsJsonNumber(word)) return Scan::kMismatch;
  json += word;
  return Scan::kDone;
}

// Whether a value begins here, rather than more of a key that `key_end` ends.
Scan PeekValue(std::string_view text, std::string_view quote, char key_end) {
  if (TakeSpace(text).size() > kMostWordBytes) return Scan::kMismatch;
  if (text.starts_with('[') || text.starts_with('{')) return Scan::kDone;
  if (const Scan quoted = ScanLiteral(quote, text); quoted != Scan::kMismatch) return quoted;
  std::string ignored;
  const Scan word = ReadWord(text, ignored);
  return word == Scan::kDone && text[0] == key_end ? Scan::kMismatch : word;
}

// Reads \uXXXX.
Scan ReadCodeUnit(std::string_view& text, int32_t& unit) {
  std::string_view rest = text;
  if (const Scan scan = ScanPattern("\\u####", rest); scan != Scan::kDone) return scan;
  const std::string_view digits = text.substr(2, 4);
  if (!std::ranges::all_of(digits, absl::ascii_isxdigit) || !absl::SimpleHexAtoi(digits, &unit)) {
    return Scan::kMismatch;
  }
  text = rest;
  return Scan::kDone;
}

// `text` begins with a backslash.
Scan ReadEscape(std::string_view& text, std::string& json) {
  if (text.size() > 1 && absl::StrContains(R"("\/bfnrt)", text[1])) {
    json += Take(2, text);
    return Scan::kDone;
  }
  std::string_view rest = text;
  int32_t code = 0;
  if (const Scan scan = ReadCodeUnit(rest, code); scan != Scan::kDone) return scan;
  if (code >= 0xD800 && code < 0xDC00) {
    std::string_view after = rest;
    int32_t low = 0;
    if (ReadCodeUnit(after, low) == Scan::kNeedsMore) return Scan::kNeedsMore;
    if (low >= 0xDC00 && low < 0xE000) {
      code = 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00);
      rest = after;
    }
  }
  std::string character;
  text::AppendCharacter(code >= 0xD800 && code < 0xE000 ? 0xFFFD : code, character);
  AppendEscaped(character, json);
  text = rest;
  return Scan::kDone;
}

}  // namespace

Scan ValueReader::Read(std::string_view& text, std::string& json) {
  Scan scan = Scan::kDone;
  while (scan == Scan::kDone && expects_ != Expects::kNothing) {
    if (expects_ != Expects::kString) TakeSpace(text);
    if (text.empty()) return Scan::kNeedsMore;
    switch (expects_) {
      case Expects::kValue:
        scan = ReadValue(text, json);
        break;
      case Expects::kItem:
        scan = ReadItem(text, json);
        break;
      case Expects::kString:
        scan = ReadString(text, json);
        break;
      default:
        scan = ReadPunctuation(text, json);
    }
  }
  return scan;
}

Scan ValueReader::ReadValue(std::string_view& text, std::string& json) {
  const bool opens_call = notation_ == Notation::kPython && closers_.empty();
  if (opens_call && text[0] != '(') return Scan::kMismatch;
  if (opens_call || text[0] == '{' || text[0] == '[') {
    if (closers_.size() == kMaxJsonDepth) return Scan::kMismatch;
    const bool is_list = Take(1, text) == "[";
    json += is_list ? '[' : '{';
    closers_ += opens_call ? ')' : is_list ? ']' : '}';
    expects_ = Expects::kItem;
    return Scan::kDone;
  }
  Scan scan = ScanLiteral(quote(), text);
  if (scan == Scan::kDone) {
    json += '"';
    expects_ = Expects::kString;
  } else if (scan == Scan::kMismatch) {
    scan = ReadWord(text, json);
    if (scan == Scan::kDone) EndValue();
  }
  return scan;
}

Scan ValueReader::ReadItem(std::string_view& text, std::string& json) {
  const char closer = closers_.back();
  if (text[0] == closer) return ReadPunctuation(text, json);
  if (std::exchange(owes_comma_, false)) json += ", ";
  if (closer == ']') {
    expects_ = Expects::kValue;
    return Scan::kDone;
  }
  if (closer == ')' || notation_ == Notation::kGemma) return ReadBareKey(text, json);
  if (Take(1, text) != "\"") return Scan::kMismatch;
  json += '"';
  is_in_key_ = true;
  expects_ = Expects::kString;
  return Scan::kDone;
}

// A key may itself hold the sign that ends it, as "dc:title" and "created>=" do. It ends at the
// first that a value follows.
Scan ValueReader::ReadBareKey(std::string_view& text, std::string& json) {
  const char key_end = notation_ == Notation::kGemma ? ':' : '=';
  for (size_t size = 0; size < text.size(); ++size) {
    if (size > kMostWordBytes) return Scan::kMismatch;
    if (text[size] != key_end) continue;
    const Scan value = PeekValue(text.substr(size + 1), quote(), key_end);
    if (value == Scan::kNeedsMore) return value;
    if (value == Scan::kMismatch) continue;
    AppendQuoted(Trimmed(Take(size, text)), json);
    json += ": ";
    text.remove_prefix(1);
    expects_ = Expects::kValue;
    return Scan::kDone;
  }
  return Scan::kNeedsMore;
}

Scan ValueReader::ReadString(std::string_view& text, std::string& json) {
  const bool has_escapes = notation_ != Notation::kGemma;
  AppendEscaped(Take(has_escapes ? text.find_first_of("\"\\") : FindStart(quote(), text), text),
                json);
  if (has_escapes && text.starts_with('\\')) return ReadEscape(text, json);
  const Scan scan = ScanLiteral(quote(), text);
  if (scan != Scan::kDone) return scan;
  json += '"';
  if (std::exchange(is_in_key_, false)) {
    expects_ = Expects::kColon;
  } else {
    EndValue();
  }
  return scan;
}

Scan ValueReader::ReadPunctuation(std::string_view& text, std::string& json) {
  const char mark = Take(1, text)[0];
  if (expects_ == Expects::kColon) {
    json += ": ";
    expects_ = Expects::kValue;
    return mark == ':' ? Scan::kDone : Scan::kMismatch;
  }
  owes_comma_ = mark == ',';
  if (owes_comma_) {
    expects_ = Expects::kItem;
    return Scan::kDone;
  }
  if (mark != closers_.back()) return Scan::kMismatch;
  json += mark == ']' ? ']' : '}';
  closers_.pop_back();
  EndValue();
  return Scan::kDone;
}

}  // namespace nybble::parsers
