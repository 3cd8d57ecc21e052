// An Executor that keeps slots and pages as a shard does, with a hash for a model.
#ifndef NYBBLE_TESTS_ROUTER_SCHEDULER_FAKE_EXECUTOR_H_
#define NYBBLE_TESTS_ROUTER_SCHEDULER_FAKE_EXECUTOR_H_

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "common/base/token_id.h"
#include "common/protocol/capacity.h"
#include "common/protocol/executor.h"
#include "common/protocol/pages.h"
#include "common/protocol/scored_token.h"
#include "common/protocol/step.h"
#include "router/scheduler/sequence_request.h"
#include "tests/router/scheduler/fake_disk.h"

namespace nybble {

// A history that holds this token has NaN log-probabilities from there on.
inline constexpr TokenId kPoisonToken = '!';

// Running this token fails the step, as a crash would.
inline constexpr TokenId kFatalToken = 999;

// After a history that begins with this token, most tokens repeat the one `kEchoDistance` before.
inline constexpr TokenId kEchoToken = 998;
inline constexpr int kEchoDistance = 7;

// Each scored row is a hash of the tokens that it reads back through the pages, so a page that is
// lost, shared or reused too soon changes the output. Each state group stores the tokens in a
// disguise of its own, and reads only its window. A recurrent state is a hash of all tokens so far.
// A step that breaks the contract of step.h aborts. The tokens it samples are the letters 'a' to
// 'z'. If a mask forbids its choice, it takes the next allowed token, counting round.
class FakeExecutor : public Executor {
 public:
  explicit FakeExecutor(const Capacity& capacity);

  const Capacity& capacity() const override { return capacity_; }
  void Submit(const Step& step) override;
  void SubmitMasks(const StepMasks& masks) override;
  absl::StatusOr<StepResult> Collect() override;
  absl::Status Recover(const absl::Status& cause, absl::FunctionRef<bool()> give_up) override;

  FakeDisk& disk() { return disk_; }

  // Forgets everything but the disk's entries, errors too.
  void Restart(const Capacity& capacity);

  // For other threads. While paused, Collect and Recover wait. Only UNAVAILABLE can be recovered.
  void SetPaused(bool paused);
  void Fail(absl::Status error);

 private:
  using Page = FakePage;

  struct Slot {
    std::vector<TokenId> history;
    size_t admitted_length = 0;
    std::vector<std::vector<PageAssignment>> pages;  // [group][index]
    int written = 0;
    bool had_drafts = false;
    std::vector<TokenId> states;  // After each row of its last step.
  };

  StepResult Run(const Step& step, std::span<const TokenMask> masks);
  Page& OnDevice(PoolKind pool, int id);
  void Recur(const Step& step);
  void UseDisk(const Step& step, StepResult& result);
  void Move(const PageMove& move);
  void Place(const SequenceStep& sequence);
  void Write(const SequenceStep& sequence);
  void AddDrafts(const SequenceStep& sequence);
  void Seal(const SequenceStep& sequence);
  void Store(const Slot& slot, int position, TokenId id);
  std::vector<TokenId> ReadWindow(const Slot& slot, int group, int row, bool reads_host) const;

  Capacity capacity_;
  std::vector<Slot> slots_;
  std::vector<Page> open_;
  std::vector<Page> sealed_;
  std::vector<Page> host_;
  std::vector<Page> states_;
  std::vector<Page> host_states_;
  FakeDisk disk_;
  std::deque<StepResult> results_;
  std::optional<Step> masked_step_;  // It runs when its masks come.
  bool crashed_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool paused_ = false;
  absl::Status error_;
};

// What the fake gives a request, computed without slots or pages: the scored prompt tokens, if
// asked for, and then the output. `mask_after` gives the mask that follows an output.
std::vector<ScoredToken> ExpectedTokens(
    const scheduler::SequenceRequest& request, const Capacity& model = {},
    const std::function<TokenMask(std::span<const TokenId>)>& mask_after = nullptr);

}  // namespace nybble

#endif  // NYBBLE_TESTS_ROUTER_SCHEDULER_FAKE_EXECUTOR_H_
