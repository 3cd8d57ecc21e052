#include "cli/supervisor.h"

#include <algorithm>
#include <csignal>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

namespace nybble {
namespace {

// How well the end of one process explains the failure of the group. The best comes first.
enum class Blame { kCrash, kOwnError, kTerminated, kEcho, kCleanExit };

struct Failure {
  Blame blame;
  absl::Status status;
};

Failure Explain(const std::string& name, const ChildEnd& end) {
  if (!end.error.ok()) {
    const bool echo = absl::IsUnavailable(end.error) || absl::IsAborted(end.error) ||
                      absl::IsCancelled(end.error);
    return {echo ? Blame::kEcho : Blame::kOwnError, end.error};
  }
  if (end.signal == 0) {
    return {
        end.exit_code == 0 ? Blame::kCleanExit : Blame::kOwnError,
        absl::InternalError(absl::StrCat(name, " exited unexpectedly with code ", end.exit_code))};
  }
  const char* hint = end.signal == SIGKILL
                         ? ", perhaps for lack of memory; if so, use --quantize or a smaller "
                           "--kv-cache-memory"
                         : "";
  return {end.signal == SIGTERM || end.signal == SIGINT ? Blame::kTerminated : Blame::kCrash,
          absl::InternalError(absl::StrCat(name, " was ended by signal ", end.signal, " (",
                                           strsignal(end.signal), ")", hint))};
}

// Holds back the signals that matter here, so that they can be awaited.
class Signals {
 public:
  Signals() {
    sigemptyset(&awaited_);
    for (const int signal : {SIGCHLD, SIGINT, SIGTERM}) sigaddset(&awaited_, signal);
    struct sigaction hangup{};
    sigaction(SIGHUP, nullptr, &hangup);
    if (hangup.sa_handler != SIG_IGN) sigaddset(&awaited_, SIGHUP);  // nohup ignores it.
    std::signal(SIGCHLD, SIG_DFL);  // If it were ignored, the kernel would discard exit codes.
    sigprocmask(SIG_BLOCK, &awaited_, &previous_);
  }
  Signals(const Signals&) = delete;
  Signals& operator=(const Signals&) = delete;
  ~Signals() {
    while (Await(absl::ZeroDuration()) > 0) {
    }
    sigprocmask(SIG_SETMASK, &previous_, nullptr);
  }

  // Negative if none came.
  int Await(absl::Duration timeout) const {
    const timespec limit = absl::ToTimespec(timeout);
    return sigtimedwait(&awaited_, nullptr, timeout == absl::InfiniteDuration() ? nullptr : &limit);
  }

 private:
  sigset_t awaited_{};
  sigset_t previous_{};
};

class Group {
 public:
  absl::Status Run(const GroupSpec& spec) {
    ABSL_RETURN_IF_ERROR(Start(spec.router));
    for (const ChildSpec& shard : spec.shards) ABSL_RETURN_IF_ERROR(Start(shard));

    WaitUntil(absl::InfiniteDuration(), [&] { return stop_requested_ || failure_; });
    WaitUntil(spec.failure_grace,
              [&] { return stop_requested_ || (CauseIsKnown() && !children_[0]->running()); });
    // A service manager signals every process at once, which is no failure.
    if (stop_requested_ && !CauseIsKnown()) failure_.reset();
    const absl::Status status = failure_ ? failure_->status : absl::OkStatus();

    LOG_IF(INFO, status.ok()) << "Stopping";
    Stop(std::span(children_).first(1), spec.stop_timeout);
    Stop(std::span(children_).subspan(1), spec.stop_timeout);
    return status;
  }

 private:
  absl::Status Start(const ChildSpec& spec) {
    ABSL_ASSIGN_OR_RETURN(std::unique_ptr<ChildProcess> child, ChildProcess::Start(spec));
    children_.push_back(std::move(child));
    return absl::OkStatus();
  }

  bool CauseIsKnown() const { return failure_ && failure_->blame <= Blame::kOwnError; }

  void ReapChildren() {
    for (const std::unique_ptr<ChildProcess>& child : children_) {
      const std::optional<ChildEnd> end = child->Reap();
      if (!end) continue;
      Failure failure = Explain(child->name(), *end);
      VLOG(1) << child->name() << " has ended: " << failure.status.message();
      if (!failure_ || failure.blame < failure_->blame) failure_ = std::move(failure);
    }
  }

  // Also gives up at a second Ctrl-C.
  void WaitUntil(absl::Duration timeout, absl::FunctionRef<bool()> done) {
    const absl::Time deadline = absl::Now() + timeout;
    while (!done() && !impatient_ && absl::Now() < deadline) {
      const int signal = signals_.Await(std::max(deadline - absl::Now(), absl::ZeroDuration()));
      if (signal == SIGCHLD) {
        ReapChildren();
      } else if (signal > 0) {
        impatient_ = stop_requested_ && signal == SIGINT;
        stop_requested_ = true;
      }
    }
  }

  void Stop(std::span<std::unique_ptr<ChildProcess>> children, absl::Duration timeout) {
    for (const auto& child : children) child->Signal(SIGTERM);
    WaitUntil(timeout, [&] { return std::ranges::none_of(children, &ChildProcess::running); });
    for (const auto& child : children) {
      LOG_IF(WARNING, child->running()) << "Killing " << child->name() << ", which did not stop";
      child->Signal(SIGKILL);
    }
  }

  Signals signals_;
  std::vector<std::unique_ptr<ChildProcess>> children_;  // The router, then the shards.
  std::optional<Failure> failure_;
  bool stop_requested_ = false;
  bool impatient_ = false;
};

}  // namespace

absl::Status Supervise(const GroupSpec& spec) { return Group().Run(spec); }

}  // namespace nybble
