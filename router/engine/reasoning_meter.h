// Counts a sequence's reasoning against its budget.

#ifndef NYBBLE_ROUTER_ENGINE_REASONING_METER_H_
#define NYBBLE_ROUTER_ENGINE_REASONING_METER_H_

#include <cstddef>
#include <string>
#include <string_view>

#include "common/base/token_id.h"
#include "router/text/grammar/constraint.h"

namespace nybble::engine {

// Cheap to copy, for trying drafts.
class ReasoningMeter {
 public:
  // `budget` must outlive this object.
  explicit ReasoningMeter(const grammar::ReasoningBudget& budget)
      : budget_(&budget), inside_(budget.starts_inside) {}

  void Push(TokenId id, std::string_view text);

  // The token that must come next to close the reasoning, or kNoToken.
  TokenId forced() const;

 private:
  const grammar::ReasoningBudget* budget_;
  bool inside_;
  int spent_ = 0;
  size_t closed_ = 0;  // How many of the closing tokens have come.
  std::string text_;   // Inside, its last few bytes. Outside, its first few.
};

}  // namespace nybble::engine

#endif  // NYBBLE_ROUTER_ENGINE_REASONING_METER_H_
