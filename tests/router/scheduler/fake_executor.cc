#include "tests/router/scheduler/fake_executor.h"

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <limits>
#include <set>
#include <span>
#include <utility>

#include "absl/log/check.h"

namespace nybble {
namespace {

// A cached token shows which RoPE frequencies it was written with.
TokenId Rotated(TokenId id, size_t sequence_length, int switch_length) {
  return switch_length > 0 && std::cmp_greater(sequence_length, switch_length) ? ~id : id;
}

// The same for the group that has cached it. Applied twice, it gives the token back.
TokenId Disguised(TokenId id, int group) { return id ^ (group << 26); }

// The recurrent state after one more token. It is large, so that it is never taken for a token.
TokenId Advanced(TokenId state, TokenId id) {
  return static_cast<TokenId>((((state + 1U) * 0x9E3779B1U + id) >> 2) | (1U << 30));
}

int FirstPositionSeen(const StateGroup& group, int row) {
  return group.window == 0 ? 0 : std::max(row + 1 - group.window, 0);
}

// Scores the token after the first `length`: that of `history`, or else a new one, which is
// appended. `visible` has the tokens that each group sees, one group after the other.
ScoredToken Score(std::span<const TokenId> visible, size_t length, std::vector<TokenId>& history,
                  const TokenMask& mask) {
  uint64_t hash = 1;
  for (const TokenId id : visible) hash = ((hash ^ (hash >> 29)) + id + 1) * 0x9E3779B97F4A7C15;
  hash >>= 40;
  const bool echoes = history.front() == kEchoToken && length > kEchoDistance && hash % 23 != 0;
  TokenId id = echoes ? history[length - kEchoDistance] : static_cast<TokenId>('a' + (hash % 26));
  if (std::ranges::any_of(mask, [](uint32_t word) { return word != 0; })) {
    const int count = static_cast<int>(mask.size()) * kMaskWordBits;
    for (id %= count; !IsAllowed(mask.data(), id);) id = (id + 1) % count;
  }
  if (history.size() == length) history.push_back(id);
  const bool poisoned = std::ranges::find(visible, kPoisonToken) != visible.end();
  return {.id = history.at(length),
          .logprob = poisoned ? std::numeric_limits<float>::quiet_NaN() : -1.0F * hash};
}

}  // namespace

FakeExecutor::FakeExecutor(const Capacity& capacity) { Restart(capacity); }

void FakeExecutor::Restart(const Capacity& capacity) {
  capacity_ = capacity;
  slots_.assign(capacity.slots, {});
  open_.assign(capacity.open_pages, {});
  sealed_.assign(capacity.sealed_pages, {});
  host_.assign(capacity.host_pages, {});
  states_.assign(capacity.states, {});
  host_states_.assign(capacity.host_states, {});
  disk_.Restart();
  results_.clear();
  masked_step_.reset();
  crashed_ = false;
  Fail(absl::OkStatus());
}

absl::Status FakeExecutor::Recover(const absl::Status& cause, absl::FunctionRef<bool()> give_up) {
  for (bool paused = true; paused;) {
    if (!absl::IsUnavailable(cause) || give_up()) return cause;
    std::unique_lock lock(mutex_);
    paused = !changed_.wait_for(lock, std::chrono::milliseconds(1), [this] { return !paused_; });
  }
  Restart(capacity_);
  return absl::OkStatus();
}

void FakeExecutor::Submit(const Step& step) {
  CHECK_LT(std::ssize(results_), kMaxStepsInFlight);
  CHECK(!masked_step_);
  if (step.masked) {
    masked_step_ = step;
  } else {
    results_.push_back(Run(step, {}));
  }
}

void FakeExecutor::SubmitMasks(const StepMasks& masks) {
  CHECK(masked_step_ && masked_step_->id == masks.id);
  results_.push_back(Run(*std::exchange(masked_step_, std::nullopt), masks.rows));
  CHECK_EQ(results_.back().tokens.size(), masks.rows.size());
}

absl::StatusOr<StepResult> FakeExecutor::Collect() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return !paused_ || !error_.ok(); });
  if (!error_.ok()) return error_;
  if (crashed_) return absl::UnavailableError("Crashed");
  CHECK(!results_.empty());
  absl::StatusOr<StepResult> result = results_.front();
  results_.pop_front();
  return result;
}

void FakeExecutor::SetPaused(bool paused) {
  const std::scoped_lock lock(mutex_);
  paused_ = paused;
  changed_.notify_all();
}

void FakeExecutor::Fail(absl::Status error) {
  const std::scoped_lock lock(mutex_);
  error_ = std::move(error);
  changed_.notify_all();
}

// As in a real layer, all sequences write before any of them reads.
StepResult FakeExecutor::Run(const Step& step, std::span<const TokenMask> masks) {
  for (const PageMove& move : step.moves) Move(move);
  for (const Admission& admission : step.admissions) {
    slots_.at(admission.slot) = {.history = admission.tokens,
                                 .admitted_length = admission.tokens.size()};
  }
  std::set<int> slots;
  int tokens = 0;
  for (const SequenceStep& sequence : step.sequences) {
    CHECK(slots.insert(sequence.slot).second);
    tokens += sequence.token_count + static_cast<int>(sequence.drafts.size());
    Place(sequence);
    Write(sequence);
    AddDrafts(sequence);
  }
  CHECK_LE(tokens, capacity_.max_step_tokens);
  for (const SequenceStep& sequence : step.sequences) Seal(sequence);
  if (capacity_.states > 0) Recur(step);

  StepResult result{.id = step.id};
  for (const SequenceStep& sequence : step.sequences) {
    Slot& slot = slots_[sequence.slot];
    const int first = sequence.position + sequence.token_count - sequence.scored_rows;
    for (int row = first; row < slot.written; ++row) {
      std::vector<TokenId> visible;
      for (int group = 0; group < capacity_.group_count(); ++group) {
        const std::vector<TokenId> seen = ReadWindow(slot, group, row, step.reads_host_pages);
        visible.insert(visible.end(), seen.begin(), seen.end());
      }
      if (capacity_.states > 0) visible.push_back(slot.states.at(row - sequence.position));
      const size_t index = result.tokens.size();
      result.tokens.push_back(
          Score(visible, row + 1, slot.history, index < masks.size() ? masks[index] : TokenMask()));
    }
    CHECK_LE(std::ssize(slot.history), capacity_.max_total_tokens);
  }
  UseDisk(step, result);
  return result;
}

FakePage& FakeExecutor::OnDevice(PoolKind pool, int id) {
  if (pool == PoolKind::kState) return states_.at(id);
  return (pool == PoolKind::kHistory && capacity_.seals_pages ? sealed_ : open_).at(id);
}

void FakeExecutor::Recur(const Step& step) {
  std::set<int> written;
  for (const SequenceStep& sequence : step.sequences) {
    CHECK(written.insert(sequence.state.to).second);
    for (const StateCopy& copy : sequence.state.copies) CHECK(written.insert(copy.state).second);
  }
  for (const SequenceStep& sequence : step.sequences) {
    const auto& [from, to, copies] = sequence.state;
    CHECK(from == to || !written.contains(from));
    CHECK_EQ(from == kNoState, sequence.position == 0);
    Slot& slot = slots_[sequence.slot];
    const auto rows = std::span(slot.history).subspan(sequence.position, sequence.token_count);
    TokenId state = from == kNoState ? 0 : states_.at(from).front();
    slot.states.clear();
    for (const std::span<const TokenId> ids : {std::span<const TokenId>(rows), {sequence.drafts}}) {
      for (const TokenId id : ids) {
        state = Advanced(state, Rotated(id, slot.admitted_length, capacity_.rope_switch_length));
        slot.states.push_back(state);
      }
    }
    states_.at(to) = {slot.states.at(sequence.token_count - 1)};
    for (const StateCopy& copy : copies) {
      states_.at(copy.state) = {slot.states.at(copy.length - 1 - sequence.position)};
    }
  }
}

// As on a shard, a write can end no sooner than with the next step.
void FakeExecutor::UseDisk(const Step& step, StepResult& result) {
  for (const DiskTask& task : step.disk_tasks) {
    const bool is_state = task.pool == PoolKind::kState;
    CHECK_LT(task.buffer, is_state ? capacity_.disk_state_buffers : capacity_.disk_page_buffers);
    if (task.action != DiskTask::Action::kWrite) disk_.Start(task);
  }
  CHECK(step.polls_disk || std::ranges::none_of(step.moves, &PageMove::from_disk));
  if (step.polls_disk) result.disk_outcomes.emplace(disk_.Poll());
  for (const DiskTask& task : step.disk_tasks) {
    if (task.action != DiskTask::Action::kWrite) continue;
    disk_.Buffer(task.pool, task.buffer) = OnDevice(task.pool, task.device_page);
    disk_.Start(task);
  }
}

// The page that is left is spoilt, as its next user would.
void FakeExecutor::Move(const PageMove& move) {
  Page& device = OnDevice(move.pool, move.device_page);
  Page& host = move.from_disk
                   ? disk_.Buffer(move.pool, move.host_page)
                   : (move.pool == PoolKind::kState ? host_states_ : host_).at(move.host_page);
  (move.to_host ? host : device) = std::exchange(move.to_host ? device : host, {});
}

void FakeExecutor::Place(const SequenceStep& sequence) {
  Slot& slot = slots_.at(sequence.slot);
  CHECK(std::ranges::is_sorted(sequence.pages, {}, [](const PageAssignment& page) {
    return std::pair(page.group, page.index);
  }));
  slot.pages.resize(capacity_.groups.size());
  for (std::vector<PageAssignment>& table : slot.pages) {
    table.resize((sequence.position + sequence.token_count + kPageTokens - 1) / kPageTokens);
  }
  for (const PageAssignment& page : sequence.pages) {
    const int on_device =
        capacity_.seals_pages && page.index > 0 ? page.sealed_page : page.open_page;
    CHECK_NE(on_device == kNoPage, page.host_page == kNoPage);
    slot.pages.at(page.group).at(page.index) = page;
    if (page.index * kPageTokens < sequence.position) continue;
    // The page is about to be written, so whoever still reads it must notice at once.
    open_.at(page.open_page) = {};
    if (page.sealed_page != kNoPage) sealed_.at(page.sealed_page) = {};
  }
}

void FakeExecutor::Write(const SequenceStep& sequence) {
  Slot& slot = slots_.at(sequence.slot);
  if (std::exchange(slot.had_drafts, false)) {
    CHECK_LE(sequence.position, slot.written);
    slot.written = sequence.position;
    slot.history.resize(sequence.position + 1);
  }
  CHECK(sequence.position == slot.written ||
        (sequence.position > slot.written && sequence.position % kPageTokens == 0));
  CHECK(sequence.token_count > 0 && sequence.scored_rows <= sequence.token_count);
  for (slot.written = sequence.position; slot.written < sequence.position + sequence.token_count;
       ++slot.written) {
    Store(slot, slot.written, slot.history.at(slot.written));
    crashed_ |= slot.history[slot.written] == kFatalToken;
  }
}

void FakeExecutor::AddDrafts(const SequenceStep& sequence) {
  Slot& slot = slots_[sequence.slot];
  for (const TokenId draft : sequence.drafts) {
    CHECK(sequence.scored_rows == 1 && std::ssize(slot.history) == sequence.position + 1);
    CHECK_EQ((slot.written + 1) / kPageTokens, sequence.position / kPageTokens);
    Store(slot, slot.written++, draft);
    slot.had_drafts = true;
  }
}

void FakeExecutor::Store(const Slot& slot, int position, TokenId id) {
  const TokenId rotated = Rotated(id, slot.admitted_length, capacity_.rope_switch_length);
  for (int group = 0; group < capacity_.group_count(); ++group) {
    Page& page = open_.at(slot.pages[group].at(position / kPageTokens).open_page);
    page[position % kPageTokens] = Disguised(rotated, group);
  }
}

void FakeExecutor::Seal(const SequenceStep& sequence) {
  const Slot& slot = slots_[sequence.slot];
  for (const std::vector<PageAssignment>& table : slot.pages) {
    for (int index = sequence.position / kPageTokens; index < slot.written / kPageTokens; ++index) {
      const PageAssignment& page = table[index];
      if (page.sealed_page != kNoPage) sealed_.at(page.sealed_page) = open_[page.open_page];
    }
  }
}

// A page of which the slot was never told reads as zeros.
std::vector<TokenId> FakeExecutor::ReadWindow(const Slot& slot, int group, int row,
                                              bool reads_host) const {
  static constexpr Page kUnknown = {};
  const int first = FirstPositionSeen(capacity_.groups[group], row);
  std::vector<TokenId> seen;
  seen.reserve(row + 1 - first + 2 * kPageTokens);
  for (int index = first / kPageTokens; index <= row / kPageTokens; ++index) {
    const PageAssignment& page = slot.pages[group][index];
    const bool open = page.sealed_page == kNoPage || index == row / kPageTokens;
    CHECK(reads_host || page.host_page == kNoPage);
    const Page& tokens = page.host_page != kNoPage   ? host_.at(page.host_page)
                         : !open                     ? sealed_.at(page.sealed_page)
                         : page.open_page != kNoPage ? open_.at(page.open_page)
                                                     : kUnknown;
    seen.insert(seen.end(), tokens.begin(), tokens.end());
  }
  seen.erase(seen.begin(), seen.begin() + first % kPageTokens);
  seen.resize(row + 1 - first);
  for (TokenId& id : seen) id = Disguised(id, group);
  return seen;
}

std::vector<ScoredToken> ExpectedTokens(
    const scheduler::SequenceRequest& request, const Capacity& model,
    const std::function<TokenMask(std::span<const TokenId>)>& mask_after) {
  std::vector<TokenId> history = request.prompt;
  const int prompt_length = static_cast<int>(history.size());
  std::vector<ScoredToken> tokens;
  for (int seen = request.score_prompt ? 1 : prompt_length;
       seen < prompt_length + request.max_new_tokens; ++seen) {
    std::vector<TokenId> visible;
    for (const StateGroup& group : model.groups) {
      visible.insert(visible.end(), history.begin() + FirstPositionSeen(group, seen - 1),
                     history.begin() + seen);
    }
    const size_t length = std::max(seen, prompt_length);
    for (TokenId& id : visible) id = Rotated(id, length, model.rope_switch_length);
    if (model.states > 0) {
      TokenId& state = visible.emplace_back();
      for (const TokenId id : std::span(history).first(seen)) {
        state = Advanced(state, Rotated(id, length, model.rope_switch_length));
      }
    }
    tokens.push_back(Score(visible, seen, history,
                           mask_after && seen >= prompt_length
                               ? mask_after(std::span(history).subspan(prompt_length))
                               : TokenMask()));
  }
  return tokens;
}

}  // namespace nybble
