#include "router/text/parsers/scanning.h"

#include <cstdint>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"

namespace nybble::parsers {
namespace {

// An unfinished match starts afresh with each token, so its length has a bound.
constexpr size_t kMostSpaceInPattern = 256;

}  // namespace

Scan ScanLiteral(std::string_view literal, std::string_view& text) {
  if (!text.starts_with(literal)) {
    return literal.starts_with(text) ? Scan::kNeedsMore : Scan::kMismatch;
  }
  text.remove_prefix(literal.size());
  return Scan::kDone;
}

Scan ScanPattern(Pattern pattern, std::string_view& text) {
  std::string_view rest = text;
  for (const char wanted : pattern) {
    const bool is_space = wanted == ' ' || wanted == '\n';
    if (is_space && TakeSpace(rest).size() > kMostSpaceInPattern) return Scan::kMismatch;
    if (rest.empty()) return Scan::kNeedsMore;
    if (is_space) continue;
    if (wanted == '#' ? !absl::ascii_isalnum(rest[0]) : rest[0] != wanted) return Scan::kMismatch;
    rest.remove_prefix(1);
  }
  text = rest;
  return Scan::kDone;
}

size_t FindStart(std::string_view literal, std::string_view text) {
  for (size_t at = text.find(literal[0]); at != std::string_view::npos;
       at = text.find(literal[0], at + 1)) {
    if (literal.starts_with(text.substr(at, literal.size()))) return at;
  }
  return text.size();
}

std::string_view TakeSpace(std::string_view& text) {
  return Take(text.find_first_not_of(kWhiteSpace), text);
}

std::string_view Take(size_t bytes, std::string_view& text) {
  const std::string_view front = text.substr(0, bytes);
  text.remove_prefix(front.size());
  return front;
}

std::string_view Trimmed(std::string_view text) {
  TakeSpace(text);
  return text.substr(0, text.find_last_not_of(kWhiteSpace) + 1);
}

void AppendEscaped(std::string_view text, std::string& json) {
  constexpr std::string_view kEscaped = "\"\\\n\r\t\b\f";
  constexpr std::string_view kLetters = R"("\nrtbf)";
  for (const char byte : text) {
    if (const size_t index = kEscaped.find(byte); index != std::string_view::npos) {
      json += {'\\', kLetters[index]};
    } else if (static_cast<uint8_t>(byte) < ' ') {
      absl::StrAppendFormat(&json, "\\u%04x", byte);
    } else {
      json += byte;
    }
  }
}

void AppendQuoted(std::string_view text, std::string& json) {
  json += '"';
  AppendEscaped(text, json);
  json += '"';
}

}  // namespace nybble::parsers
