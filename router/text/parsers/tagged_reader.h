// Turns arguments in one of the XML notations into a JSON object as they arrive.

#ifndef NYBBLE_ROUTER_TEXT_PARSERS_TAGGED_READER_H_
#define NYBBLE_ROUTER_TEXT_PARSERS_TAGGED_READER_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/json.h"
#include "router/text/parsers/chat_format.h"
#include "router/text/parsers/parameter_type.h"
#include "router/text/parsers/scanning.h"
#include "router/text/parsers/value_reader.h"

namespace nybble::parsers {

// A string stands bare between its tags and any other value as JSON, so only the tool's schema can
// tell "7" from 7. A value is passed on as it arrives once its type is certain, and else when
// whole.
class TaggedReader {
 public:
  // Both must outlive this object.
  TaggedReader(const ArgumentTags& tags, const Json& schema);

  // As ValueReader::Read. The arguments end before the first closing tag that is none of theirs.
  Scan Read(std::string_view& text, std::string& json);

 private:
  enum class Expects { kKey, kPadding, kUntypedValue, kString, kJson, kValueClose, kNothing };

  // Each reads one step, and gives kDone if the next may follow.
  Scan ReadKey(std::string_view& text, std::string& json);
  Scan ReadText(std::string_view& text, std::string& json);
  Scan ReadStep(std::string_view& text, std::string& json);

  bool IsSurelyString() const;

  const ArgumentTags* tags_;
  const Json* schema_;
  // The declared keys that hold the tag which closes a key, such as "created>=", each with that
  // tag.
  std::vector<std::string> awkward_keys_;
  Expects expects_ = Expects::kKey;
  bool has_arguments_ = false;

  // Of the value being read.
  std::optional<ParameterType> type_;
  std::string held_;  // What has not been passed on.
  ValueReader json_value_{Notation::kJson};
};

}  // namespace nybble::parsers

#endif  // NYBBLE_ROUTER_TEXT_PARSERS_TAGGED_READER_H_
