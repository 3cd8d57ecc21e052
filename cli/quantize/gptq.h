// GPTQ (Frantar et al., 2022): quantizes a linear so that its outputs on a calibration text change
// least.
//
// The weights are rounded one input channel at a time. Inputs are correlated, so the weights of the
// channels that are not yet rounded can be adjusted to cancel part of each rounding error. The best
// adjustment follows from the Hessian H of the squared output error. With U the upper triangle for
// which inverse(H) = transpose(U) * U, rounding channel i does this for each output:
//
//   error = (weight[i] - rounded[i]) / U[i][i]
//   weight[j] -= error * U[i][j], for every later channel j
//
// and adds error^2 to the squared output error, up to a constant factor.
#ifndef NYBBLE_CLI_QUANTIZE_GPTQ_H_
#define NYBBLE_CLI_QUANTIZE_GPTQ_H_

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/quantize/settings.h"
#include "kernels/formats/device_memory.h"
#include "shard/load/checkpoint/stored_tensor.h"

namespace nybble::quantize {

// The sum of x * transpose(x) over a linear's input rows x.
class Hessian {
 public:
  explicit Hessian(int inputs) : inputs_(inputs), sums_(size_t{1} * inputs * inputs) {}

  // Adds `rows`, which is [tokens][inputs] in fp32, in host memory.
  void Add(const Tensor& rows);
  void Scale(float factor) {
    for (float& sum : sums_) sum *= factor;
  }

  int inputs() const { return inputs_; }
  float At(size_t a, size_t b) const { return sums_[std::max(a, b) * inputs_ + std::min(a, b)]; }

 private:
  int inputs_;
  std::vector<float> sums_;  // [inputs][inputs], of which only the lower triangle is filled.
};

// The order of rounding, and the factor that spreads each error over later inputs. It depends only
// on the Hessian, so linears that read the same activations can share one.
struct Compensation {
  std::vector<int32_t> order;  // The input channels, in the order in which they are rounded.
  // [inputs][inputs] in that order: the upper triangle U with inverse(Hessian) = transpose(U) * U.
  std::vector<float> factor;
};

// `module` names the linear in errors.
absl::StatusOr<Compensation> PlanCompensation(std::string_view module, const Hessian& hessian,
                                              const GptqSettings& settings);

// weight[output][input] = scales[group][output] * (codes[input][output] - zeros[group][output])
struct RoundedMatrix {
  int outputs = 0;
  std::vector<int32_t> groups;  // [inputs]: the group of each input.
  std::vector<uint8_t> codes;
  std::vector<Half> scales;
  std::vector<uint8_t> zeros;
};

// Quantizes `weights`, which is [outputs][inputs].
RoundedMatrix RoundWithCompensation(const load::StoredTensor& weights, int outputs,
                                    const Compensation& compensation, const GptqSettings& settings);

}  // namespace nybble::quantize

#endif  // NYBBLE_CLI_QUANTIZE_GPTQ_H_
