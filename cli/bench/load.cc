#include "cli/bench/load.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <random>
#include <thread>

#include "absl/strings/str_cat.h"
#include "common/progress.h"

namespace nybble::bench {
namespace {

class Run {
 public:
  Run(const Load& load, Target& target, const RequestSource& source, std::stop_token stop)
      : target_(target),
        source_(source),
        stop_(std::move(stop)),
        outcomes_(load.requests),
        progress_({.name = absl::StrCat(load.Pace(), ", ", load.Lengths()),
                   .size = load.requests,
                   .in_bytes = false,
                   .on_terminal = isatty(STDERR_FILENO) == 1}) {}

  std::vector<Outcome> WithConcurrency(int concurrency) && {
    std::vector<std::jthread> senders(std::min<size_t>(concurrency, outcomes_.size()));
    for (std::jthread& sender : senders) {
      sender = std::jthread([this] {
        for (size_t index = next_++; index < outcomes_.size() && !stop_.stop_requested();
             index = next_++) {
          Send(index, std::nullopt);
        }
      });
    }
    senders.clear();
    return std::move(outcomes_);
  }

  // A sender is added whenever all are busy, so a slow server does not slow the arrivals.
  std::vector<Outcome> WithRate(double rate, uint64_t seed) && {
    std::mt19937_64 random(seed);
    std::exponential_distribution<double> seconds_between(rate);
    std::vector<std::jthread> senders;
    std::unique_lock lock(mutex_);
    for (Clock::time_point due = Clock::now(); released_ < outcomes_.size();) {
      changed_.wait_until(lock, stop_, due, [] { return false; });
      if (stop_.stop_requested()) break;
      outcomes_[released_++].due = due;
      if (senders.size() < std::min<size_t>(released_ - ended_, kMaxOpenRequests)) {
        senders.emplace_back([this] { SendReleased(); });
      }
      work_.notify_one();
      due += std::chrono::round<Clock::duration>(
          std::chrono::duration<double>(seconds_between(random)));
    }
    lock.unlock();
    work_.notify_all();
    senders.clear();
    return std::move(outcomes_);
  }

 private:
  void SendReleased() {
    std::unique_lock lock(mutex_);
    while (true) {
      work_.wait(lock, stop_,
                 [this] { return next_ < released_ || released_ == outcomes_.size(); });
      if (next_ == released_ || stop_.stop_requested()) return;
      const size_t index = next_++;
      lock.unlock();
      Send(index, outcomes_[index].due);
      lock.lock();
    }
  }

  void Send(size_t index, std::optional<Clock::time_point> due) {
    const Request request = source_(static_cast<int>(index));
    const Clock::time_point start = due.value_or(Clock::now());
    Outcome& outcome = outcomes_[index] = target_.Send(request, stop_);
    outcome.due = start;
    outcome.ended = Clock::now();
    const std::scoped_lock lock(mutex_);
    progress_.Update(static_cast<int64_t>(++ended_));
  }

  Target& target_;
  const RequestSource& source_;
  const std::stop_token stop_;
  std::vector<Outcome> outcomes_;
  std::atomic<size_t> next_ = 0;

  std::mutex mutex_;
  std::condition_variable_any changed_;  // Only by a stop.
  std::condition_variable_any work_;
  size_t released_ = 0;
  size_t ended_ = 0;
  Progress progress_;
};

}  // namespace

std::string Load::Pace() const {
  return rate ? absl::StrCat(*rate, " a second")
              : absl::StrCat(concurrency.value_or(1), " at once");
}

std::string Load::Lengths() const {
  if (!prompt_tokens || !output_tokens) return "replay";
  return absl::StrCat(*prompt_tokens, " in, ", *output_tokens, " out");
}

std::vector<Outcome> ApplyLoad(const Load& load, Target& target, const RequestSource& source,
                               uint64_t seed, const std::stop_token& stop) {
  Run run(load, target, source, stop);
  return load.rate ? std::move(run).WithRate(*load.rate, seed)
                   : std::move(run).WithConcurrency(load.concurrency.value_or(1));
}

}  // namespace nybble::bench
