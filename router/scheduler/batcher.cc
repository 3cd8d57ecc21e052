#include "router/scheduler/batcher.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <iterator>
#include <utility>

#include "absl/log/check.h"
#include "absl/strings/str_format.h"

namespace nybble {
namespace {

constexpr int kNoSlot = -1;

// A sequence is admitted only if it and all running ones can then grow by this many tokens. So a
// prefill is never thrown away at once, and a preempted sequence waits until there is real room.
constexpr int kHeadroomTokens = kPageTokens;

}  // namespace

// Row r runs the token at position r, and yields the token at position r + 1.
struct Batcher::Sequence {
  uint64_t arrival = 0;
  std::vector<TokenId> tokens;  // The prompt, then the output received so far.
  int prompt_length = 0;
  SamplingParams sampling;
  std::shared_ptr<SequenceListener> listener;  // Null once the sequence has ended.
  Ticket ticket;
  bool started = false;

  // Rows are scored once each, in order. Preemption leaves these alone: results in flight count.
  int next_row_to_score = 0;
  int next_row_to_receive = 0;

  // While in a slot.
  int slot = kNoSlot;
  int prefill_length = 0;  // The length of `tokens` at admission.
  int next_row_to_run = 0;
  PageTable pages;

  int length() const { return static_cast<int>(tokens.size()); }
  int prefill_left() const { return std::max(0, prefill_length - next_row_to_run); }
};

Batcher::Batcher(const Capacity& capacity, int max_prefill_tokens)
    : capacity_(capacity),
      max_prefill_tokens_(max_prefill_tokens),
      pages_(capacity),
      slots_(capacity.slots) {}

void Batcher::Add(SequenceRequest request) {
  const int prompt_length = static_cast<int>(request.prompt.size());
  CHECK(prompt_length > 0 && request.max_new_tokens > 0);
  CHECK_LE(request.max_new_tokens, capacity_.max_total_tokens - prompt_length);
  const int first_scored_row = request.score_prompt ? 0 : prompt_length - 1;
  waiting_.push_back(std::make_shared<Sequence>(Sequence{
      .arrival = arrivals_++,
      .tokens = std::move(request.prompt),
      .prompt_length = prompt_length,
      .sampling = std::move(request.sampling),
      .listener = std::move(request.listener),
      .ticket = std::move(request.ticket),
      .next_row_to_score = first_scored_row,
      .next_row_to_receive = first_scored_row,
      .pages = {.max_length = prompt_length + request.max_new_tokens - 1},  // The last is not run.
  }));
  ++open_sequences_;
}

void Batcher::DropCancelled() {
  std::vector<SequencePtr> cancelled;
  for (const SequenceList* list : {&running_, &waiting_}) {
    std::ranges::copy_if(*list, std::back_inserter(cancelled), [](const SequencePtr& sequence) {
      return sequence->listener->cancelled();
    });
  }
  for (const SequencePtr& sequence : cancelled) End(sequence);
}

std::optional<Step> Batcher::PlanStep() {
  Plan plan{.tokens_left = capacity_.max_step_tokens};
  PlanDecodes(plan);
  PlanPrefills(plan);
  if (plan.step.sequences.empty()) {
    CHECK(open_sequences_ == 0 || !in_flight_.empty()) << "A sequence does not fit even alone";
    return std::nullopt;
  }
  ReleaseAfter(plan);
  plan.step.id = plan.record.id = planned_steps_++;
  in_flight_.push_back(std::move(plan.record));
  return std::move(plan.step);
}

void Batcher::PlanDecodes(Plan& plan) {
  // Preemption removes only entries after the current one.
  for (size_t i = 0; i < running_.size() && plan.tokens_left > 0; ++i) {
    const SequencePtr sequence = running_[i];
    if (sequence->prefill_left() == 0 && GrowOrPreempt(*sequence)) PlanTokens(sequence, 1, plan);
  }
}

void Batcher::PlanPrefills(Plan& plan) {
  plan.tokens_left = std::min(plan.tokens_left, max_prefill_tokens_);
  for (const SequencePtr& sequence : running_) PlanTokens(sequence, sequence->prefill_left(), plan);
  while (plan.tokens_left > 0 && !waiting_.empty() && CanAdmit(*waiting_.front())) {
    const SequencePtr sequence = std::move(waiting_.front());
    waiting_.pop_front();
    plan.step.admissions.push_back(Admit(sequence));
    PlanTokens(sequence, sequence->prefill_left(), plan);
  }
}

// Plans as many of `token_count` tokens as the step and the free pages allow.
void Batcher::PlanTokens(const SequencePtr& sequence, int token_count, Plan& plan) {
  SequenceStep step{.slot = sequence->slot,
                    .position = sequence->next_row_to_run,
                    .token_count = std::min(token_count, plan.tokens_left)};
  pages_.Assign(sequence->pages, step);
  if (step.token_count == 0) return;

  sequence->next_row_to_run += step.token_count;
  step.scored_rows = std::max(0, sequence->next_row_to_run - sequence->next_row_to_score);
  sequence->next_row_to_score += step.scored_rows;

  plan.tokens_left -= step.token_count;
  plan.record.entries.push_back({.sequence = sequence, .scored_rows = step.scored_rows});
  plan.step.sequences.push_back(std::move(step));
}

// Steps run in order, so what this step uses last is free for the next, even before it has run.
void Batcher::ReleaseAfter(const Plan& plan) {
  for (const auto& [sequence, scored_rows] : plan.record.entries) {
    if (sequence->next_row_to_run == sequence->pages.max_length) {
      Evict(sequence);
    } else {
      pages_.FreeSealed(sequence->pages, sequence->next_row_to_run);
      pages_.FreePassed(sequence->pages, sequence->next_row_to_run);
    }
  }
}

bool Batcher::CanAdmit(const Sequence& sequence) const {
  const bool awaits_sampled_tokens = sequence.next_row_to_score >= sequence.length();
  if (awaits_sampled_tokens || slots_.available() == 0) return false;
  int needed = pages_.MissingPages(sequence.pages, sequence.length() + kHeadroomTokens);
  for (const SequencePtr& other : running_) {
    const int length = std::max(other->prefill_length, other->next_row_to_run);
    needed += pages_.MissingPages(other->pages, length + kHeadroomTokens);
  }
  return pages_.CanAdmit(sequence.pages, needed);
}

Admission Batcher::Admit(const SequencePtr& sequence) {
  sequence->slot = slots_.Take();
  sequence->prefill_length = sequence->length();
  sequence->next_row_to_run = 0;
  pages_.Admit(sequence->pages, sequence->prefill_length);
  InsertByAge(running_, sequence);
  if (!std::exchange(sequence->started, true)) sequence->listener->OnStart();
  return {.slot = sequence->slot,
          .tokens = sequence->tokens,
          .prompt_length = sequence->prompt_length,
          .sampling = sequence->sampling};
}

// Makes room for one more token. Returns false if only older sequences hold pages.
bool Batcher::GrowOrPreempt(Sequence& sequence) {
  while (!pages_.Grow(sequence.pages, sequence.next_row_to_run + 1)) {
    const auto youngest = std::find_if(running_.rbegin(), running_.rend(), [](const auto& other) {
      return !other->pages.stored.empty();
    });
    if (youngest == running_.rend() || (*youngest)->arrival <= sequence.arrival) return false;
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): Evict erases the original.
    const SequencePtr victim = *youngest;
    Evict(victim);
    InsertByAge(waiting_, victim);
    ++preemptions_;
  }
  return true;
}

// Takes a running sequence's slot and pages.
void Batcher::Evict(const SequencePtr& sequence) {
  pages_.Release(sequence->pages);
  slots_.Free(std::exchange(sequence->slot, kNoSlot));
  std::erase(running_, sequence);
}

absl::Status Batcher::Apply(StepResult result) {
  const StepInFlight& step = in_flight_.front();
  size_t rows = 0;
  for (const auto& entry : step.entries) rows += entry.scored_rows;
  if (result.id != step.id || result.tokens.size() != rows) {
    return absl::InternalError(
        absl::StrFormat("Step %d with %d scored rows was answered as step %d with %d", step.id,
                        rows, result.id, result.tokens.size()));
  }
  auto token = result.tokens.begin();
  for (const auto& [sequence, scored_rows] : step.entries) {
    for (int row = 0; row < scored_rows; ++row) Deliver(sequence, std::move(*token++));
  }
  in_flight_.pop_front();
  ++applied_steps_;
  return absl::OkStatus();
}

void Batcher::Deliver(const SequencePtr& sequence, ScoredToken token) {
  if (sequence->listener == nullptr) return;  // It ended while this step was in flight.
  if (std::isnan(token.logprob)) {
    Fail(sequence, absl::InternalError("The model's output for this request is not finite"));
    return;
  }
  const int position = ++sequence->next_row_to_receive;
  if (position < sequence->prompt_length) {
    sequence->listener->OnPromptToken(std::move(token));
    return;
  }
  sequence->tokens.push_back(token.id);
  unflushed_.push_back(sequence->listener);
  const bool wants_more = sequence->listener->OnToken(std::move(token));
  if (!wants_more || position == sequence->pages.max_length) End(sequence);
}

void Batcher::FailAll(const absl::Status& error) {
  std::vector<SequencePtr> all(running_.begin(), running_.end());
  all.insert(all.end(), waiting_.begin(), waiting_.end());
  for (const StepInFlight& step : in_flight_) {
    for (const auto& entry : step.entries) all.push_back(entry.sequence);
  }
  in_flight_.clear();
  for (const SequencePtr& sequence : all) {
    if (sequence->listener != nullptr) Fail(sequence, error);
  }
}

void Batcher::Fail(const SequencePtr& sequence, absl::Status error) {
  unflushed_.push_back(sequence->listener);
  sequence->listener->OnError(std::move(error));
  End(sequence);
}

void Batcher::End(const SequencePtr& sequence) {
  if (sequence->slot == kNoSlot) {
    std::erase(waiting_, sequence);
  } else {
    Evict(sequence);
  }
  sequence->listener = nullptr;
  sequence->ticket = nullptr;
  --open_sequences_;
}

void Batcher::FlushListeners() {
  for (const auto& listener : unflushed_) listener->Flush();
  unflushed_.clear();
}

SchedulerLoad Batcher::load() const {
  const int queued = static_cast<int>(waiting_.size());
  return {.queued = queued,
          .running = open_sequences_ - queued,
          .used_pages = pages_.used_pages(),
          .total_pages = pages_.total_pages(),
          .preemptions = preemptions_,
          .steps = applied_steps_};
}

void Batcher::InsertByAge(SequenceList& list, const SequencePtr& sequence) {
  list.insert(std::ranges::upper_bound(list, sequence->arrival, {}, &Sequence::arrival), sequence);
}

}  // namespace nybble
