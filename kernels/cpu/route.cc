// Chooses each row's experts, and sorts choices by member.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/linear_work.h"

namespace nybble::cpu {
namespace {

void ToScores(std::span<const float> logits, Routing::Score kind, float* scores) {
  if (kind == Routing::Score::kSigmoid) {
    for (const float logit : logits) *scores++ = 1 / (1 + std::exp(-logit));
    return;
  }
  const float peak = std::ranges::max(logits);
  float total = 0;
  for (size_t i = 0; i < logits.size(); ++i) total += scores[i] = std::exp(logits[i] - peak);
  for (float& score : std::span(scores, logits.size())) score /= total;
}

// Fills `best` with the indices of the largest `values`, from the largest down. An insertion sort
// that most values leave after one comparison.
void FindBest(std::span<const float> values, std::span<int> best) {
  size_t found = 0;
  for (int index = 0; index < std::ssize(values); ++index) {
    size_t place = found;
    for (; place > 0 && values[index] > values[best[place - 1]]; --place) {
      if (place < best.size()) best[place] = best[place - 1];
    }
    if (place < best.size()) best[place] = index;
    found = std::min(found + 1, best.size());
  }
}

void ExcludeWorseGroups(const Routing& routing, std::span<float> merits) {
  const size_t size = merits.size() / routing.groups;
  std::array<float, kMaxExperts> of_groups;
  for (int group = 0; group < routing.groups; ++group) {
    const std::span<const float> own = merits.subspan(group * size, size);
    std::array<int, 2> best = {};
    FindBest(own, best);
    of_groups[group] = own[best[0]] + own[best[1]];
  }
  std::array<int, kMaxExperts> storage;
  const std::span<int> ranking = std::span(storage).first(routing.groups);
  FindBest(std::span(of_groups).first(routing.groups), ranking);
  for (const int group : ranking.subspan(routing.chosen_groups)) {
    std::fill_n(&merits[group * size], size, -std::numeric_limits<float>::infinity());
  }
}

void RouteRow(const RouteOp& op, int row) {
  const Routing& routing = op.routing;
  const size_t experts = op.logits.cols;
  std::array<float, kMaxExperts> scores;
  std::array<float, kMaxExperts> merits;
  ToScores({op.logits.FloatRow(row), experts}, routing.score, scores.data());
  float nan_or_zero = 0;
  for (size_t expert = 0; expert < experts; ++expert) {
    merits[expert] =
        scores[expert] + (op.choice_bias.data == nullptr ? 0 : op.choice_bias.data[expert]);
    if (std::isnan(scores[expert])) nan_or_zero = scores[expert];
  }
  if (routing.chosen_groups < routing.groups) ExcludeWorseGroups(routing, {merits.data(), experts});
  std::array<int, kMaxChosenExperts> storage = {};
  const std::span<int> chosen = std::span(storage).first(routing.chosen);
  FindBest({merits.data(), experts}, chosen);

  float total = 0;
  for (const int expert : chosen) total += scores[expert];
  const float factor = routing.scale / (routing.renormalizes ? total + 1e-20F : 1) + nan_or_zero;
  for (int choice = row * routing.chosen; const int expert : chosen) {
    const int member = expert - op.first_expert;
    op.choices.members.data[choice] =
        member >= 0 && member < op.choices.member_count ? member : kNoMember;
    const float own_scale = op.expert_scales.data == nullptr ? 1 : op.expert_scales.data[expert];
    op.weights.data[choice++] = scores[expert] * factor * own_scale;
  }
}

}  // namespace

// A counting sort. starts[m + 1] first serves as the next free place of member m, and so ends as
// the start of member m + 1.
void Group(const GroupOp& op) {
  const std::span<const int32_t> members(op.choices.members.data, op.choices.members.size);
  const Groups groups(op.choices);
  const std::span starts(groups.starts, op.choices.member_count + 2);
  std::ranges::fill(starts, 0);
  for (const int32_t member : members) {
    if (member != kNoMember) ++starts[member + 2];
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  for (int choice = 0; choice < std::ssize(members); ++choice) {
    if (members[choice] != kNoMember) groups.order[starts[members[choice] + 1]++] = choice;
  }
}

void Route(const RouteOp& op, const Context& context) {
  constexpr int kCostOfLogit = 16;  // Against a value in a vectorized loop.
  context.ForEachRow(op.logits.rows, kCostOfLogit * op.logits.cols,
                     [&](int row) { RouteRow(op, row); });
  Group({op.choices});
}

}  // namespace nybble::cpu
