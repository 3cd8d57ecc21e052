// What a tool's schema says of the type of an argument, for notations that do not show it.

#ifndef NYBBLE_ROUTER_TEXT_PARSERS_PARAMETER_TYPE_H_
#define NYBBLE_ROUTER_TEXT_PARSERS_PARAMETER_TYPE_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/json.h"

namespace nybble::parsers {

// Schemas here are those that grammar::FormatOfSchema has rewritten.

// The schemas of which a value must meet one in order to meet `schema`, found through anyOf and
// through references to `definitions`. Each reference is followed once.
std::vector<const Json*> Alternatives(const Json& schema, const Json& definitions = {});

// The member `key` of `object`, or null if it has none or is no object.
const Json& MemberOf(const Json& object, std::string_view key);

class ParameterType {
 public:
  enum Kind : uint8_t {
    kString = 1,
    kInteger = 2,
    kFraction = 4,
    kBoolean = 8,
    kNull = 16,
    kList = 32,
    kObject = 64,
    kAny = 127,
  };

  // Of the argument `key` under `root`, a tool's schema, which must outlive this object.
  ParameterType(const Json& root, std::string_view key);

  bool MayBe(int kinds) const { return (kinds_ & kinds) != 0; }

  // Whether it may be any string at all, so that white space around it is part of it.
  bool is_free_text() const { return is_free_text_; }

  // The value that `text` stands for, as JSON: another type than a string if it can be one.
  std::string ToJson(std::string_view text) const;

 private:
  void Add(const Json& schema);

  int kinds_ = 0;
  bool is_free_text_ = false;
  std::vector<std::string_view> listed_strings_;  // By `enum` and `const`.
};

}  // namespace nybble::parsers

#endif  // NYBBLE_ROUTER_TEXT_PARSERS_PARAMETER_TYPE_H_
