#include "cli/quantize/gptq.h"

#include <cblas.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <functional>
#include <numeric>
#include <span>
#include <tuple>

#define LAPACK_COMPLEX_CPP
#define HAVE_LAPACK_CONFIG_H
#include <lapacke.h>

#include "absl/strings/str_cat.h"
#include "common/base/rounding.h"

namespace nybble::quantize {
namespace {

// Damping, which is added to the Hessian's diagonal as a share of the diagonal's mean. If the
// Hessian still cannot be factored, the next value is tried.
constexpr std::array kDampings = {0.01, 0.1, 1.0};

// The scales tried for a group run from the one that clips nothing down to 0.7 of it.
constexpr int kScaleTrials = 16;
constexpr float kScaleStep = 0.02F;

constexpr int kStrip = 64;  // Outputs whose scales are searched together, in the L1 cache.

// Rounds to the nearest whole number, by adding a constant so large that the sum has no fraction
// bits. Unlike std::nearbyint, this vectorizes on every x86.
float Round(float value) {
  constexpr float kNoFraction = 0x1.8p23F;
  return value + kNoFraction - kNoFraction;
}

float CodeOf(float weight, float scale, float zero, float top) {
  return std::min(std::max(Round(weight / scale) + zero, 0.0F), top);
}

// Runs GPTQ on one linear. It holds the weights transposed, as [inputs in the order of
// rounding][outputs], and a "line" is one input's weights for all outputs.
//
// For each group of inputs it chooses the scales, then rounds line by line. A line's error updates
// the rest of its group at once. The later groups are updated afterwards, with the errors of the
// whole group in one matrix product, which is much faster.
class Rounder {
 public:
  Rounder(const load::StoredTensor& stored, int outputs, const Compensation& compensation,
          const GptqSettings& settings)
      : inputs_(static_cast<int>(compensation.order.size())),
        outputs_(outputs),
        top_(static_cast<float>((1 << settings.bits) - 1)),
        compensation_(compensation),
        settings_(settings),
        weights_(size_t{1} * inputs_ * outputs),
        scales_(outputs),
        zeros_(outputs) {
    std::vector<float> row(inputs_);
    for (int output = 0; output < outputs; ++output) {
      stored.Read(output, 0, row);
      for (int i = 0; i < inputs_; ++i) Line(i)[output] = row[compensation.order[i]];
    }
  }

  RoundedMatrix Run() {
    const size_t scale_count = size_t{1} * DivideUp(inputs_, settings_.group_size) * outputs_;
    RoundedMatrix result{outputs_, std::vector<int32_t>(inputs_),
                         std::vector<uint8_t>(weights_.size()), std::vector<Half>(scale_count),
                         std::vector<uint8_t>(scale_count)};
    for (int first = 0; first < inputs_; first += settings_.group_size) {
      const int end = std::min(first + settings_.group_size, inputs_);
      for (int output = 0; output < outputs_; output += kStrip) FitScales(first, end, output);
      const int group =
          (settings_.act_order ? first : compensation_.order[first]) / settings_.group_size;
      ToHalves(FloatType::kFp16, scales_, &result.scales[size_t{1} * group * outputs_]);
      std::ranges::copy(zeros_, &result.zeros[size_t{1} * group * outputs_]);

      for (int i = first; i < end; ++i) {
        const size_t input = compensation_.order[i];
        result.groups[input] = group;
        RoundLine(i, end, &result.codes[input * outputs_]);
      }
      // The group's lines now hold its errors. Pass them on to all later inputs.
      if (end == inputs_) break;
      cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, inputs_ - end, outputs_, end - first, -1,
                  Factor(first) + end, inputs_, Line(first), outputs_, 1, Line(end), outputs_);
    }
    return result;
  }

 private:
  using Strip = std::array<float, kStrip>;

  float* Line(size_t i) { return &weights_[i * outputs_]; }
  const float* Factor(size_t i) const { return &compensation_.factor[i * inputs_]; }

  // Chooses the scale and zero point of inputs [first, end) for one strip of outputs. A smaller
  // scale clips the largest weights but rounds the others more finely, so kScaleTrials scales are
  // tried, and the one with the least sum of (rounding error / U[i][i])^2 is kept. Dividing by
  // U[i][i] weights each error by how little of it the later inputs can make up for.
  void FitScales(int first, int end, int first_output) {
    const int count = std::min(kStrip, outputs_ - first_output);
    Strip low = {};
    Strip high = {};
    for (int i = first; i < end; ++i) {
      const float* line = Line(i) + first_output;
      for (int j = 0; j < count; ++j) {
        low[j] = std::min(low[j], line[j]);
        high[j] = std::max(high[j], line[j]);
      }
    }
    Strip least_costs = {};
    for (int trial = 0; trial < kScaleTrials; ++trial) {
      Strip scales = {};
      Strip zeros = {};
      for (int j = 0; j < count; ++j) {
        std::tie(scales[j], zeros[j]) = Grid(low[j], high[j], 1 - kScaleStep * trial);
      }
      Strip costs = {};
      for (int i = first; i < end; ++i) {
        const float* line = Line(i) + first_output;
        const float importance = 1 / Factor(i)[i];
        for (int j = 0; j < count; ++j) {
          const float rounded = (CodeOf(line[j], scales[j], zeros[j], top_) - zeros[j]) * scales[j];
          const float error = (line[j] - rounded) * importance;
          costs[j] += error * error;
        }
      }
      for (int j = 0; j < count; ++j) {
        if (trial > 0 && costs[j] >= least_costs[j]) continue;
        least_costs[j] = costs[j];
        scales_[first_output + j] = scales[j];
        zeros_[first_output + j] = zeros[j];
      }
    }
  }

  // Returns the scale, rounded to fp16, and the zero point whose codes span `share` of [low, high].
  std::pair<float, float> Grid(float low, float high, float share) const {
    const float middle = (top_ + 1) / 2;
    const float whole =
        settings_.asymmetric ? (high - low) / top_ : std::max(high / (middle - 1), -low / middle);
    // With 8 bits, rounding costs so little that only slight clipping pays.
    if (settings_.bits == 8) share = 1 - (1 - share) / 16;
    const float scale = Fp16ToFloat(FloatToFp16(std::clamp(whole * share, 0x1p-24F, kFp16Max)));
    if (!settings_.asymmetric) return {scale, middle};
    return {scale, std::clamp(Round((top_ - (high + low) / scale) / 2), 0.0F, top_)};
  }

  // Rounds line `i` into `codes` ([outputs]), overwrites the line with its error divided by
  // U[i][i], and passes that error on to the remaining lines of the group.
  void RoundLine(int i, int group_end, uint8_t* codes) {
    float* line = Line(i);
    const float importance = 1 / Factor(i)[i];
    for (int output = 0; output < outputs_; ++output) {
      const float code = CodeOf(line[output], scales_[output], zeros_[output], top_);
      codes[output] = static_cast<uint8_t>(code);
      line[output] = (line[output] - (code - zeros_[output]) * scales_[output]) * importance;
    }
    if (i + 1 == group_end) return;
    cblas_sger(CblasRowMajor, group_end - i - 1, outputs_, -1, Factor(i) + i + 1, 1, line, 1,
               Line(i + 1), outputs_);
  }

  int inputs_;
  int outputs_;
  float top_;  // The largest code.
  const Compensation& compensation_;
  GptqSettings settings_;
  std::vector<float> weights_;
  std::vector<float> scales_;  // [outputs], for the current group, like `zeros_`.
  std::vector<float> zeros_;
};

// Orders the inputs by falling activation energy (the Hessian's diagonal), so that the inputs that
// matter most are rounded while many others are left to make up for them. Without act-order a group
// is a run of neighbouring inputs that must stay together, so groups are ordered by their largest
// input, and a short last group stays last.
std::vector<int32_t> RoundingOrder(const Hessian& hessian, const GptqSettings& settings) {
  const int size = hessian.inputs();
  const int group_size = settings.act_order ? size : settings.group_size;
  std::vector<float> peaks(DivideUp(size, group_size));
  for (int i = 0; i < size - size % group_size; ++i) {
    peaks[i / group_size] = std::max(peaks[i / group_size], hessian.At(i, i));
  }
  std::vector<int32_t> order(size);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int i) {
    return std::tuple(peaks[i / group_size], -(i / group_size), hessian.At(i, i));
  });
  return order;
}

}  // namespace

void Hessian::Add(const Tensor& rows) {
  cblas_ssyrk(CblasRowMajor, CblasLower, CblasTrans, inputs_, rows.rows, 1, rows.FloatRow(0),
              static_cast<int>(rows.stride), 1, sums_.data(), inputs_);
}

// U is found by reversing both axes of the Hessian, taking its lower Cholesky factor, inverting
// that triangle, and reversing both axes again. That takes one factorization, where inverting the
// Hessian first would take two.
absl::StatusOr<Compensation> PlanCompensation(std::string_view module, const Hessian& hessian,
                                              const GptqSettings& settings) {
  const int size = hessian.inputs();
  double mean = 0;
  for (int i = 0; i < size; ++i) mean += hessian.At(i, i) / size;
  if (!std::isfinite(mean))
    return absl::InvalidArgumentError(absl::StrCat(module, " has inputs that are not finite"));
  const auto inverse_mean = static_cast<float>(mean > 0 ? 1 / mean : 1);

  Compensation plan{RoundingOrder(hessian, settings), std::vector<float>(size_t{1} * size * size)};
  const std::vector<int32_t> reversed(plan.order.rbegin(), plan.order.rend());
  for (const double damping : kDampings) {
    for (size_t row = 0; row < reversed.size(); ++row) {
      float* line = &plan.factor[row * size];
      for (size_t col = 0; col <= row; ++col) {
        line[col] = hessian.At(reversed[row], reversed[col]) * inverse_mean;
      }
      line[row] += static_cast<float>(damping);
    }
    // Our lower triangle is the upper one of LAPACK's column-major view.
    if (LAPACKE_spotrf(LAPACK_COL_MAJOR, 'U', size, plan.factor.data(), size) == 0 &&
        LAPACKE_strtri(LAPACK_COL_MAJOR, 'U', 'N', size, plan.factor.data(), size) == 0) {
      std::ranges::reverse(plan.factor);
      return plan;
    }
  }
  return absl::InternalError(absl::StrCat(module, " has a Hessian that cannot be factored"));
}

RoundedMatrix RoundWithCompensation(const load::StoredTensor& weights, int outputs,
                                    const Compensation& compensation,
                                    const GptqSettings& settings) {
  return Rounder(weights, outputs, compensation, settings).Run();
}

}  // namespace nybble::quantize
