// Matches text of which only a start has arrived.

#ifndef NYBBLE_ROUTER_TEXT_PARSERS_SCANNING_H_
#define NYBBLE_ROUTER_TEXT_PARSERS_SCANNING_H_

#include <cstddef>
#include <string>
#include <string_view>

#include "router/text/parsers/chat_format.h"

namespace nybble::parsers {

inline constexpr std::string_view kWhiteSpace = " \t\r\n";

// The outcome of reading something from the front of a text.
enum class Scan {
  kDone,
  kNeedsMore,  // The text ends too soon to tell.
  kMismatch,
};

// Both remove what they match from `text`, which they leave alone unless they give kDone.
Scan ScanLiteral(std::string_view literal, std::string_view& text);
Scan ScanPattern(Pattern pattern, std::string_view& text);

// Where `literal` is first found in `text`, whole or cut short by its end. Else its size.
size_t FindStart(std::string_view literal, std::string_view text);

// Removes and returns the white space at the front of `text`, or its first `bytes`.
std::string_view TakeSpace(std::string_view& text);
std::string_view Take(size_t bytes, std::string_view& text);

std::string_view Trimmed(std::string_view text);

// Appends `text` as it stands within a JSON string.
void AppendEscaped(std::string_view text, std::string& json);
void AppendQuoted(std::string_view text, std::string& json);

}  // namespace nybble::parsers

#endif  // NYBBLE_ROUTER_TEXT_PARSERS_SCANNING_H_
