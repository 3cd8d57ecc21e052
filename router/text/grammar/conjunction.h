// The subschemas that one value must meet together.

#ifndef NYBBLE_ROUTER_TEXT_GRAMMAR_CONJUNCTION_H_
#define NYBBLE_ROUTER_TEXT_GRAMMAR_CONJUNCTION_H_

#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include "router/text/grammar/schema_context.h"
#include "router/text/grammar/schema_graph.h"

namespace nybble::grammar {

// Adding a node adds its allOf and $ref too. So those, and the keywords beside them, all become one
// flat list. A union stays open until the caller chooses a branch.
class Conjunction {
 public:
  Conjunction(const Schemas& schemas, SchemaContext& context);

  // One conjunction for each branch of the first open union. Those of a oneOf exclude each other.
  std::vector<Conjunction> Branches() const;

  const Schemas& nodes() const { return nodes_; }  // Only those that assert something.
  const std::vector<const SchemaNode::Union*>& open_unions() const { return open_unions_; }
  // Properties that tell the branches of a oneOf apart, and so must be there.
  const std::vector<std::string_view>& discriminators() const { return discriminators_; }
  bool refers() const { return refers_; }  // Whether a $ref led to any of the nodes.

  // These pass over the open unions, so they may allow more than the schema does.
  Types types() const;
  // What is left of an enum or const, as far as types, ranges and lengths go.
  std::optional<std::vector<const Json*>> Values() const;
  Schemas OfProperty(std::string_view name) const;
  Schemas OfItem(size_t index) const;
  Count Narrowest(Count SchemaNode::* count) const;

 private:
  void Add(const SchemaNode& schema);
  bool Admits(const Json& value) const;
  Types CommonTypes(const Conjunction& other) const;
  bool Declares(std::string_view name) const;
  bool HasPropertyBarredBy(const Conjunction& other) const;
  bool SetApart(Conjunction& other);

  SchemaContext* context_;
  Schemas seen_;
  Schemas nodes_;
  std::vector<const SchemaNode::Union*> open_unions_;
  std::vector<std::string_view> discriminators_;
  bool refers_ = false;
};

}  // namespace nybble::grammar

#endif  // NYBBLE_ROUTER_TEXT_GRAMMAR_CONJUNCTION_H_
