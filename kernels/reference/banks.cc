#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>
#include <span>
#include <vector>

#include "kernels/reference/ops.h"

namespace nybble::reference {
namespace {

constexpr double kExcluded = -std::numeric_limits<double>::infinity();

std::vector<double> Scores(std::span<const float> logits, Routing::Score kind) {
  std::vector<double> scores(logits.begin(), logits.end());
  if (kind == Routing::Score::kSigmoid) {
    for (double& score : scores) score = 1 / (1 + std::exp(-score));
    return scores;
  }
  const double peak = std::ranges::max(scores);
  double total = 0;
  for (double& score : scores) total += score = std::exp(score - peak);
  for (double& score : scores) score /= total;
  return scores;
}

// The indices of `values`, from the largest value down.
std::vector<int> Ranking(const std::vector<double>& values) {
  std::vector<int> indices(values.size());
  std::iota(indices.begin(), indices.end(), 0);
  std::ranges::stable_sort(indices, std::greater(), [&](int index) { return values[index]; });
  return indices;
}

void ExcludeWorseGroups(const Routing& routing, std::vector<double>& merits) {
  const size_t size = merits.size() / routing.groups;
  std::vector<double> of_groups;
  for (size_t first = 0; first < merits.size(); first += size) {
    std::vector<double> sorted(&merits[first], &merits[first] + size);
    std::ranges::sort(sorted, std::greater());
    of_groups.push_back(sorted[0] + sorted[1]);
  }
  const std::vector<int> ranking = Ranking(of_groups);
  for (const int group : std::span(ranking).subspan(routing.chosen_groups)) {
    std::fill_n(&merits[group * size], size, kExcluded);
  }
}

void RouteRow(const RouteOp& op, int row) {
  const Routing& routing = op.routing;
  const std::vector<double> scores =
      Scores({op.logits.FloatRow(row), static_cast<size_t>(op.logits.cols)}, routing.score);
  const bool has_nan = std::ranges::any_of(scores, [](double score) { return std::isnan(score); });
  std::vector<double> merits(scores.size());
  for (size_t expert = 0; expert < scores.size() && !has_nan; ++expert) {
    merits[expert] =
        scores[expert] + (op.choice_bias.data == nullptr ? 0 : op.choice_bias.data[expert]);
  }
  if (routing.chosen_groups < routing.groups) ExcludeWorseGroups(routing, merits);
  std::vector<int> chosen = Ranking(merits);
  chosen.resize(routing.chosen);

  double total = 1e-20;
  for (const int expert : chosen) total += scores[expert];
  for (int choice = row * routing.chosen; const int expert : chosen) {
    const int member = expert - op.first_expert;
    op.choices.members.data[choice] =
        member >= 0 && member < op.choices.member_count ? member : kNoMember;
    double weight = scores[expert] / (routing.renormalizes ? total : 1) * routing.scale;
    if (op.expert_scales.data != nullptr) weight *= op.expert_scales.data[expert];
    op.weights.data[choice++] = has_nan ? std::numeric_limits<float>::quiet_NaN() : weight;
  }
}

}  // namespace

// The groups are only a copy of the members. Products read that copy, so that a caller who forgets
// to group gets wrong results here too.
void Run(const GroupOp& op) {
  std::copy_n(op.choices.members.data, op.choices.count(), op.choices.groups.data);
}

void Run(const RouteOp& op) {
  for (int row = 0; row < op.logits.rows; ++row) RouteRow(op, row);
  Run(GroupOp{op.choices});
}

void Run(const BankLinearOp& op) {
  for (int choice = 0; choice < op.choices.count(); ++choice) {
    const int member = op.choices.groups.data[choice];
    if (member == kNoMember) continue;
    const float* in = op.in.FloatRow(op.InputOf(choice));
    float* out = op.out.FloatRow(choice);
    for (int output = 0; output < op.out.cols; ++output) {
      const float* weights = static_cast<const PlainMatrix*>(op.matrix)->Row(output, member);
      double sum = op.accumulates ? out[output] : 0;
      if (op.bias.data != nullptr) sum += op.bias.data[member * op.out.cols + output];
      for (int input = 0; input < op.in.cols; ++input) sum += double{in[input]} * weights[input];
      out[output] = sum;
    }
  }
}

void Run(const CombineOp& op) {
  const int per_row = op.choices.per_row;
  for (int row = 0; row < op.out.rows; ++row) {
    for (int col = 0; col < op.out.cols; ++col) {
      double sum = op.accumulates ? op.out.FloatRow(row)[col] : 0;
      for (int choice = row * per_row; choice < (row + 1) * per_row; ++choice) {
        if (op.choices.members.data[choice] == kNoMember) continue;
        sum += double{op.weights.data[choice]} * op.in.FloatRow(choice)[col];
      }
      op.out.FloatRow(row)[col] = sum;
    }
  }
}

}  // namespace nybble::reference
