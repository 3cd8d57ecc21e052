#include "shard/check/self_test.h"

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "kernels/check/kernel_checks.h"

namespace nybble {
namespace {

// A race may spare one run, so after a fall-back one clean pass proves too little.
constexpr int kPassesAfterFailure = 3;

constexpr std::array kGroupPaths = {FastPath::kOverlap, FastPath::kGraphs,
                                    FastPath::kBf16AllReduce};

std::optional<FastPath> RemedyFor(const Subject& subject, FastPaths in_use) {
  for (const FastPath path : kFastPaths) {
    const bool is_last_linear = kLinearPaths.Has(path) && !in_use.HasAll(kLinearPaths);
    if (subject.suspects.Has(path) && in_use.Has(path) && !is_last_linear) return path;
  }
  return std::nullopt;
}

absl::Status Refusal(std::string_view complaint, const Backend& backend) {
  return absl::DataLossError(
      absl::StrCat("the self-test failed on ", backend.Description(), ": ", complaint,
                   "; try another driver, and report the table of `nybble check`"));
}

// Gives up the remedy, or without one, returns the refusal.
absl::Status FallBack(std::string_view complaint, std::optional<FastPath> remedy,
                      Backend& backend) {
  if (!remedy) return Refusal(complaint, backend);
  LOG(WARNING) << "Self-test: on " << backend.Description() << ", " << complaint
               << "; going on without the fast path " << FastPathName(*remedy);
  backend.SetFastPaths(backend.fast_paths().Without({*remedy}));
  return absl::OkStatus();
}

absl::Status ReportDeviceLoss(const Finding& finding, Backend& backend,
                              const DeviceLossHandler& handler) {
  const std::optional<FastPath> remedy = RemedyFor(finding.subject, backend.fast_paths());
  absl::Status error = Refusal(finding.Complaint(), backend);
  if (remedy) {
    error = absl::DataLossError(
        absl::StrCat("on ", backend.Description(), ", ", finding.Complaint(),
                     "; the self-test needs --disable-fast-paths ", FastPathName(*remedy)));
  }
  if (handler) handler(error, remedy);
  return error;
}

void LogPassed(std::string_view what, int checks, absl::Time start) {
  LOG(INFO) << absl::StrFormat("%s passed: %d checks in %.2fs", what, checks,
                               absl::ToDoubleSeconds(absl::Now() - start));
}

// Returns whether any rank wants the test.
absl::StatusOr<bool> SettleFastPaths(CollectiveChecks& checks, Backend& backend, bool wants_test) {
  std::vector<bool> answers;
  for (const FastPath path : kGroupPaths) answers.push_back(!backend.fast_paths().Has(path));
  answers.push_back(wants_test);
  ABSL_ASSIGN_OR_RETURN(const std::vector<bool> any, checks.AnyRank(answers));
  for (size_t i = 0; i < kGroupPaths.size(); ++i) {
    if (!any[i] || answers[i]) continue;
    LOG(INFO) << "Another shard does without the fast path " << FastPathName(kGroupPaths[i])
              << ", so this one does too";
    backend.SetFastPaths(backend.fast_paths().Without({kGroupPaths[i]}));
  }
  return any.back();
}

// The vote is itself an all-reduce, which AnyRank may find to be wrong.
absl::Status ExplainVote(const absl::Status& status, const Backend& backend) {
  return absl::IsDataLoss(status) ? Refusal(status.message(), backend) : status;
}

}  // namespace

absl::Status TestKernels(const Workload& workload, Backend& backend,
                         const DeviceLossHandler& on_device_loss) {
  const absl::Time start = absl::Now();
  const std::vector<KernelCheck> checks = KernelChecks(workload, backend.fast_paths());
  const auto applies = [&](const KernelCheck& check) {
    return check.AppliesTo(backend.fast_paths());
  };
  for (int passes_left = 1; passes_left > 0; --passes_left) {
    for (const KernelCheck& check : checks) {
      if (!applies(check)) continue;
      const Finding finding = RunCheck(check, backend);
      if (finding.passed()) continue;
      if (absl::IsInternal(finding.status) || absl::IsDeadlineExceeded(finding.status)) {
        return ReportDeviceLoss(finding, backend, on_device_loss);
      }
      ABSL_RETURN_IF_ERROR(finding.status);  // Such as too little memory.
      ABSL_RETURN_IF_ERROR(
          FallBack(finding.Complaint(), RemedyFor(check.subject, backend.fast_paths()), backend));
      passes_left = 1 + kPassesAfterFailure;
      break;
    }
  }
  LogPassed("Self-test", static_cast<int>(std::ranges::count_if(checks, applies)), start);
  return absl::OkStatus();
}

absl::Status TestCollectives(CollectiveChecks& checks, Backend& backend, bool skips_test) {
  const absl::Time start = absl::Now();
  const absl::StatusOr<bool> wanted = SettleFastPaths(checks, backend, !skips_test);
  if (!wanted.value_or(false)) return ExplainVote(wanted.status(), backend);

  std::vector<Finding> findings;
  for (int passes_left = 1; passes_left > 0; --passes_left) {
    findings = checks.RunAll();
    std::vector<bool> failed_here;
    for (const Finding& finding : findings) {
      ABSL_RETURN_IF_ERROR(finding.status);
      failed_here.push_back(!finding.passed());
    }
    const absl::StatusOr<std::vector<bool>> failed = checks.AnyRank(failed_here);
    if (!failed.ok()) return ExplainVote(failed.status(), backend);
    const auto first = std::ranges::find(*failed, true);
    if (first == failed->end()) continue;
    const Finding& finding = findings[first - failed->begin()];
    ABSL_RETURN_IF_ERROR(FallBack(finding.passed()
                                      ? finding.subject.Name() + " was wrong on another shard"
                                      : finding.Complaint(),
                                  RemedyFor(finding.subject, backend.fast_paths()), backend));
    passes_left = 1 + kPassesAfterFailure;
  }
  LogPassed("Self-test of the collectives", static_cast<int>(findings.size()), start);
  return absl::OkStatus();
}

}  // namespace nybble
