// The checks of the kernels that choose experts, group the choices and combine the results.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "absl/strings/str_cat.h"
#include "kernels/check/kernel_checks.h"

namespace nybble::kernel_checks {
namespace {

constexpr int kDistinctRows = 11;
constexpr int kMostRows =
    320;  // With 8 choices of 128 experts, a GPU groups these in a launch apart.
constexpr int kOutputs = 8;

// The logits of a row are evenly spaced, so that rounding cannot change their order.
Values Logits(int rows, int experts) {
  Values logits;
  for (int row = 0; row < rows; ++row) {
    Values own(experts);
    std::iota(own.begin(), own.end(), 1.0F);
    std::ranges::shuffle(own, std::mt19937(row % kDistinctRows));
    for (const float step : own) logits.push_back(3 * step / static_cast<float>(experts));
  }
  return logits;
}

// Returns the members, the weights, and the combined products with a small bank, which show whether
// the groups are right.
Values Route(Workbench& device, const RoutingShape& shape, int rows, bool with_options,
             int inputs) {
  Values bias;  // Larger than any difference of scores, so that it makes no near ties.
  Values scales;
  for (int expert = 0; with_options && expert < shape.experts; ++expert) {
    bias.push_back(expert % 5 == 1 ? -1 : 0);
    scales.push_back(1 + static_cast<float>(expert % 3));
  }
  Choices choices = device.NewChoices(rows, shape.routing.chosen, shape.member_count);
  choices.members_elsewhere = shape.experts - shape.member_count;
  const RouteOp route{.logits = device.NewTensor(Logits(rows, shape.experts), shape.experts),
                      .routing = shape.routing,
                      .choice_bias = device.memory().NewCopy(bias),
                      .expert_scales = device.memory().NewCopy(scales),
                      .first_expert = shape.first_expert,
                      .choices = choices,
                      .weights = device.memory().NewCopy(Values(choices.count(), NAN))};
  const MatrixSpec bank = {WeightFormat::kFp16, kOutputs, inputs, 0, 0, shape.member_count};
  const BankLinearOp product{.in = device.NewLinearInput(ExactlyRepresentable(rows, bank), inputs),
                             .choices = choices,
                             .matrix = device.NewMatrix({bank, 1}),
                             .out = device.NewTensor(choices.count(), kOutputs)};
  const CombineOp combine{product.out, choices, route.weights,
                          device.NewTensor(RandomValues(rows * kOutputs, 2), kOutputs),
                          with_options};
  device.Run(route);
  device.Run(product);
  device.Run(combine);
  Values results = device.Read(route.weights);
  for (const int32_t member : device.Read(choices.members))
    results.push_back(static_cast<float>(member));
  // Scaled to be near 1, like the weights.
  const float largest_sum = 4 * shape.routing.scale * static_cast<float>(shape.routing.chosen);
  for (const float sum : device.Read(combine.out)) results.push_back(sum / largest_sum);
  return results;
}

void CheckRouting(const RoutingShape& shape, const WorkLimits& limits, Trial& trial) {
  const int most_rows = std::min(limits.choices / shape.routing.chosen, kMostRows);
  for (bool with_options = false; const int rows : {1, std::min(5, most_rows), most_rows}) {
    trial.CompareOnBoth(
        [&](Workbench& device) {
          return Route(device, shape, rows, with_options, std::min(limits.bank_inputs, 8));
        },
        {1e-5, 1e-5});
    with_options = !with_options;
  }
}

}  // namespace

void AddRoutingChecks(const Workload& workload, std::vector<KernelCheck>& checks) {
  for (const RoutingShape& shape : workload.routings) {
    checks.push_back(
        {{"routing", shape.routing.score == Routing::Score::kSoftmax ? "softmax" : "sigmoid",
          absl::StrCat(shape.routing.chosen, " of ", shape.experts, " experts")},
         [shape, limits = workload.limits](Trial& trial) { CheckRouting(shape, limits, trial); }});
  }
}

}  // namespace nybble::kernel_checks
