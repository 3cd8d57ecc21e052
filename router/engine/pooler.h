// Makes one embedding of a text's final hidden states.

#ifndef NYBBLE_ROUTER_ENGINE_POOLER_H_
#define NYBBLE_ROUTER_ENGINE_POOLER_H_

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "common/model/pooling.h"

namespace nybble::engine {

// It adds the states one by one in double precision, so the result does not depend on how the text
// was cut into chunks.
class Pooler {
 public:
  // Keeps the first `dimensions` numbers of each state.
  Pooler(const Pooling& pooling, int dimensions)
      : mode_(pooling.mode), normalizes_(pooling.normalizes), dimensions_(dimensions) {}

  // Takes the state of each token in turn, or for Mode::kLastToken only that token's.
  void Add(std::span<const float> state);

  // INTERNAL if the states were not finite. Nothing may be added afterwards.
  absl::StatusOr<std::vector<float>> Finish();

 private:
  Pooling::Mode mode_;
  bool normalizes_;
  int dimensions_;
  int count_ = 0;
  std::vector<double> totals_;  // Empty until the first state, since many texts wait at once.
};

}  // namespace nybble::engine

#endif  // NYBBLE_ROUTER_ENGINE_POOLER_H_
