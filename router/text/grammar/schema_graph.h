// A JSON schema, checked and read into nodes, with its references resolved.

#ifndef NYBBLE_ROUTER_TEXT_GRAMMAR_SCHEMA_GRAPH_H_
#define NYBBLE_ROUTER_TEXT_GRAMMAR_SCHEMA_GRAPH_H_

#include <cmath>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "common/base/json.h"
#include "router/text/grammar/pattern.h"

namespace nybble::grammar {

// A set of JSON's types, as bits.
using Types = uint8_t;
inline constexpr Types kNull = 1;
inline constexpr Types kBoolean = 2;
inline constexpr Types kInteger = 4;
inline constexpr Types kFraction = 8;  // A number that is not an integer.
inline constexpr Types kNumber = kInteger | kFraction;
inline constexpr Types kString = 16;
inline constexpr Types kArray = 32;
inline constexpr Types kObject = 64;
inline constexpr Types kAnyType = 127;

Types TypeOf(const Json& value);
long double ValueOf(const Json& number);  // A long double holds every 64-bit integer.

// One end of a range of numbers.
struct Bound {
  long double value = 0;
  bool exclusive = false;
};

struct NumberRange {
  bool is_any() const { return std::isinf(lower.value) && std::isinf(upper.value); }
  bool Contains(long double number) const;
  void Narrow(const NumberRange& other);

  Bound lower{-INFINITY};
  Bound upper{INFINITY};
};

struct SchemaNode;
using Schemas = std::vector<const SchemaNode*>;

// The keywords of one schema or subschema that assert something. Those that only annotate, and
// those that JSON Schema does not know, are left out.
struct SchemaNode {
  struct Union {
    const SchemaNode* owner = nullptr;
    bool exclusive = false;  // oneOf, and not anyOf.
    Schemas branches;
  };
  struct Unsupported {
    std::string_view keyword;
    Types types = kAnyType;  // Of the values that it is about.
  };

  // As a JSON pointer, such as "#/properties/age", cut short for a message.
  std::string Place() const;

  const SchemaNode* parent = nullptr;
  std::string path;  // From the parent.

  Schemas all_of;  // And the target of $ref.
  bool refers = false;
  std::vector<Union> unions;

  bool asserts = false;  // Whether it has any of the keywords below.
  Types types = kAnyType;
  Types described_types = 0;  // Those that its keywords are about.
  std::vector<Unsupported> unsupported;
  std::vector<std::vector<const Json*>> value_lists;  // Of enum and const. A value is in each.

  NumberRange numbers;
  std::optional<double> multiple_of;

  Count length;
  std::optional<std::string_view> pattern;
  std::string_view format;

  Count item_count;
  Schemas prefix_items;
  const SchemaNode* items = nullptr;  // Of the items after those.
  bool unique_items = false;

  Count property_count;
  bool lists_properties = false;
  std::vector<std::string_view> property_order;
  absl::flat_hash_map<std::string_view, const SchemaNode*> properties;
  std::vector<std::string_view> required;
  std::vector<std::pair<std::string_view, const SchemaNode*>> pattern_properties;
  const SchemaNode* additional_properties = nullptr;
  const SchemaNode* property_names = nullptr;
};

// The root comes first, and the nodes point into `schema`. Definitions that nothing refers to are
// not read. An error's message names the keyword at fault and its place.
absl::StatusOr<std::deque<SchemaNode>> ReadSchemaGraph(const Json& schema);

}  // namespace nybble::grammar

#endif  // NYBBLE_ROUTER_TEXT_GRAMMAR_SCHEMA_GRAPH_H_
