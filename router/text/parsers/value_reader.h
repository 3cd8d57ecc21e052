// Turns a value in JSON, or in Gemma's or Python's notation, into JSON as it arrives.

#ifndef NYBBLE_ROUTER_TEXT_PARSERS_VALUE_READER_H_
#define NYBBLE_ROUTER_TEXT_PARSERS_VALUE_READER_H_

#include <string>
#include <string_view>

#include "router/text/parsers/chat_format.h"
#include "router/text/parsers/scanning.h"

namespace nybble::parsers {

// What it writes is valid JSON once it gives kDone, whatever it has read, and is spaced as Python's
// json.dumps does it. True, False and None are taken in every notation. Half a surrogate pair
// becomes U+FFFD.
class ValueReader {
 public:
  // With kPython, the value is a call's list of arguments. `notation` is not XML.
  explicit ValueReader(Notation notation) : notation_(notation) {}

  // Consumes what it can of `text`, and appends to `json`. With kNeedsMore, what is left of `text`
  // must come again.
  Scan Read(std::string_view& text, std::string& json);

 private:
  enum class Expects { kValue, kItem, kColon, kComma, kString, kNothing };

  // Each reads one step, and gives kDone if the next may follow.
  Scan ReadValue(std::string_view& text, std::string& json);
  Scan ReadItem(std::string_view& text, std::string& json);
  Scan ReadBareKey(std::string_view& text, std::string& json);
  Scan ReadString(std::string_view& text, std::string& json);
  Scan ReadPunctuation(std::string_view& text, std::string& json);

  void EndValue() { expects_ = closers_.empty() ? Expects::kNothing : Expects::kComma; }
  std::string_view quote() const { return notation_ == Notation::kGemma ? kGemmaQuote : "\""; }

  Notation notation_;
  Expects expects_ = Expects::kValue;
  std::string closers_;  // Of the open lists and objects, innermost last.
  bool is_in_key_ = false;
  bool owes_comma_ = false;  // It is written only once an item does follow.
};

}  // namespace nybble::parsers

#endif  // NYBBLE_ROUTER_TEXT_PARSERS_VALUE_READER_H_
