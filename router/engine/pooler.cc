#include "router/engine/pooler.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "absl/log/check.h"

namespace nybble::engine {
namespace {

using Mode = Pooling::Mode;

constexpr double kLeastNorm = 1e-12;  // As in PyTorch, so that a vector of zeros stays one.

double DivisorOf(Mode mode, double count) {
  if (mode == Mode::kMean) return count;
  if (mode == Mode::kWeightedMean) return count * (count + 1) / 2;
  return mode == Mode::kSumOverRoot ? std::sqrt(count) : 1;
}

}  // namespace

void Pooler::Add(std::span<const float> state) {
  CHECK_GE(std::ssize(state), dimensions_);
  if (++count_ == 1 || mode_ == Mode::kLastToken) {
    totals_.assign(state.begin(), state.begin() + dimensions_);
    return;
  }
  const double weight = mode_ == Mode::kWeightedMean ? count_ : 1;
  for (int i = 0; i < dimensions_; ++i) {
    if (mode_ != Mode::kMax) {
      totals_[i] += weight * state[i];
    } else if (state[i] > totals_[i] || std::isnan(state[i])) {
      totals_[i] = state[i];
    }
  }
}

absl::StatusOr<std::vector<float>> Pooler::Finish() {
  const std::vector<double> totals = std::exchange(totals_, {});
  const double norm =
      std::sqrt(std::inner_product(totals.begin(), totals.end(), totals.begin(), 0.0));
  if (!std::isfinite(norm)) {
    return absl::InternalError("The model's output for this request is not finite");
  }
  const double divisor = normalizes_ ? std::max(norm, kLeastNorm) : DivisorOf(mode_, count_);
  std::vector<float> embedding(totals.size());
  std::ranges::transform(totals, embedding.begin(),
                         [divisor](double total) { return static_cast<float>(total / divisor); });
  return embedding;
}

}  // namespace nybble::engine
