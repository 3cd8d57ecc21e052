// Says which tokens a sequence may generate next.

#ifndef NYBBLE_ROUTER_SCHEDULER_TOKEN_GUIDE_H_
#define NYBBLE_ROUTER_SCHEDULER_TOKEN_GUIDE_H_

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/token_id.h"
#include "common/protocol/token_mask.h"

namespace nybble::scheduler {

// Called on the scheduler's thread, while the shards run the step whose sampling needs the masks.
// All of a step's guides are asked before any is awaited, so that they can work at once.
class TokenGuide {
 public:
  virtual ~TokenGuide() = default;

  // `output` is all that the sequence has generated. It continues that of the last call, or after a
  // failure of the shards, may be the same.
  virtual void Ask(std::span<const TokenId> output, std::span<const TokenId> drafts) = 0;

  // The mask of the token after the output, and then of that after each draft. The list may end
  // early, and a draft that no mask follows is then never accepted. An error ends the sequence.
  virtual absl::StatusOr<std::vector<TokenMask>> Await() = 0;
};

}  // namespace nybble::scheduler

#endif  // NYBBLE_ROUTER_SCHEDULER_TOKEN_GUIDE_H_
