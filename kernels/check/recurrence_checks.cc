// The checks of the kernels that keep a state for each sequence.
#include <variant>

#include "absl/strings/str_cat.h"
#include "kernels/check/kernel_checks.h"

namespace nybble::kernel_checks {
namespace {

Subject SubjectOf(const ConvolutionShape& shape) {
  return {"recurrence", "convolution",
          absl::StrCat(shape.channels, " channels over ", shape.width, " tokens")};
}

Subject SubjectOf(const DeltaHeads& heads) {
  return {"recurrence", "delta-rule",
          absl::StrCat(heads.value_heads, " heads of ", heads.key_size, " by ", heads.value_size)};
}

}  // namespace

void AddRecurrenceChecks(const Workload& workload, std::vector<KernelCheck>& checks) {
  for (const RecurrenceShape& shape : workload.recurrences) {
    checks.push_back({std::visit([](const auto& each) { return SubjectOf(each); }, shape),
                      [shape](Trial& trial) {
                        trial.CompareOnBoth(
                            [&](Workbench& device) { return RunMixedSteps(device, shape); },
                            {1e-5, 1e-5});
                      }});
  }
}

}  // namespace nybble::kernel_checks
