// What all parts of one schema's rewriting share: its strictness, first fault and limit on work.

#ifndef NYBBLE_ROUTER_TEXT_GRAMMAR_SCHEMA_CONTEXT_H_
#define NYBBLE_ROUTER_TEXT_GRAMMAR_SCHEMA_CONTEXT_H_

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "router/text/grammar/constraint.h"
#include "router/text/grammar/schema_graph.h"

namespace nybble::grammar {

class SchemaContext {
 public:
  // A few lines of allOf and anyOf can multiply out to millions of alternatives. So work is
  // counted, in about the bytes that it writes, and limited in proportion to `schema_bytes`.
  SchemaContext(Strictness strictness, size_t schema_bytes);

  // Counts work. False once the work must stop, for this or any other fault.
  bool Spend(size_t work);

  // `keyword`, a constant, cannot be enforced at `node`, or not in the `circumstance` given. The
  // caller goes on without it, which is what a lenient schema needs.
  void CannotEnforce(const SchemaNode& node, std::string_view keyword,
                     std::string_view circumstance = "");

  // At either strictness. `problem` continues the field's name.
  void Refuse(std::string_view problem);

  bool is_lenient() const { return strictness_ == Strictness::kLenient; }
  const absl::Status& status() const { return status_; }

 private:
  Strictness strictness_;
  int64_t work_left_;
  absl::Status status_;
};

}  // namespace nybble::grammar

#endif  // NYBBLE_ROUTER_TEXT_GRAMMAR_SCHEMA_CONTEXT_H_
