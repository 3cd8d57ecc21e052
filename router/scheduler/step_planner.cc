#include "router/scheduler/step_planner.h"

#include <algorithm>
#include <climits>
#include <iterator>
#include <ranges>
#include <utility>

namespace nybble::scheduler {
namespace {

// On an otherwise idle GPU, chunks stay whole up to this position. Beyond it, a slow GPU could miss
// the step's deadline.
constexpr int kDepthOfWholeChunks = 1 << 17;

// The least chance of being right for which a draft is worth its row, in a batch of `sequences`. It
// must yield a token more cheaply than the batch's other rows do. From 16 sequences on, none does.
double LeastDraftChance(size_t sequences) {
  constexpr double kRowCost = 0.2;  // What a row adds to the time of a step of one row.
  constexpr double kMargin = 0.2;  // Pays for the round trip, which a step with drafts cannot hide.
  const auto rows = static_cast<double>(sequences);
  return kMargin + kRowCost * rows / (1 + kRowCost * (rows - 1));
}

// Whether `leader` has yet to compute the page that `follower` needs next, and could then share it.
bool Follows(const Sequence& follower, const Sequence& leader) {
  const int row = follower.rows.next_to_run();
  const int index = row / kPageTokens;
  const memory::PageKeys& ours = follower.table.keys;
  const memory::PageKeys& theirs = leader.table.keys;
  const int shareable =
      std::min({follower.rows.next_to_score() / kPageTokens, ours.size(), theirs.size()});
  return row % kPageTokens == 0 && index < shareable && leader.table.full_pages() <= index &&
         ours[index] == theirs[index];
}

// The same with recurrent layers, where a follower can resume only from a snapshot. So it waits for
// all the pages that the two share, and has the leader take a snapshot after them.
bool FollowsToSnapshot(const Sequence& follower, Sequence& leader) {
  const int row = follower.rows.next_to_run();
  const memory::PageKeys& ours = follower.table.keys;
  const memory::PageKeys& theirs = leader.table.keys;
  const auto indices = std::views::iota(
      0, std::min({follower.rows.next_to_score() / kPageTokens, ours.size(), theirs.size()}));
  const auto is_shared = [&](int index) { return ours[index] == theirs[index]; };
  const auto shared =
      static_cast<int>(std::ranges::partition_point(indices, is_shared) - indices.begin());
  if (row % kPageTokens != 0 || leader.table.length < row || leader.table.full_pages() >= shared) {
    return false;
  }
  std::vector<int>& branches = leader.table.states.branches;
  if (std::ranges::count(branches, shared) == 0) branches.push_back(shared);
  return true;
}

}  // namespace

// Drafts continue from the last token, so that token must have arrived. And after a step with
// drafts, the next one starts wherever they turn out to have been wrong.
bool StepPlanner::WaitsForResults() const {
  if (in_flight_.empty()) return false;
  const StepsInFlight::Record& newest = in_flight_.steps().back();
  if (newest.has_drafts || !newest.plan.proposals.empty()) return true;
  return MayDraft() && std::ranges::any_of(running_, [&](const SequencePtr& sequence) {
           return WantsGuesses(*sequence) ||
                  (sequence->drafter &&
                   sequence->drafter->Reach(1, LeastDraftChance(running_.size())) > 0);
         });
}

StepPlan StepPlanner::Plan() {
  if (in_flight_.empty() && MayDraft()) {
    if (StepPlan asking{.proposals = PlanProposals()}; !asking.proposals.empty()) return asking;
  }
  std::optional<StepPlan> plan = PlanSuspectRows();
  if (!plan) {
    const bool host_first = HostHasItsTurn();
    plan = PlanTier(host_first);
    if (plan->entries.empty()) plan = PlanTier(!host_first);
  }
  if (in_flight_.empty() && MayDraft()) AddDrafts(*plan);
  return *std::move(plan);
}

// Time counts only while sequences of both tiers want it.
void StepPlanner::ChargeTime(bool on_host, double seconds) {
  host_lead_ = std::max(host_lead_ + (on_host ? seconds : -seconds), 0.0);
  if (std::ranges::all_of(running_, &Sequence::on_host)) ForgetTime();
}

// Rows that are suspected of killing the shards run with nothing else in flight. Returns no plan if
// no such rows are due, and an empty plan while other steps must finish first.
std::optional<StepPlan> StepPlanner::PlanSuspectRows() {
  if (!in_flight_.empty() && in_flight_.steps().back().plan.runs_alone) return StepPlan();
  for (const SequencePtr& sequence : running_) {
    const SuspectRows& suspect = sequence->suspect;
    if (!suspect.must_run_alone() || sequence->rows.next_to_run() < suspect.begin) continue;
    if (!in_flight_.empty()) return StepPlan();
    StepPlan plan = PlanTier(sequence->on_host(), sequence.get());
    if (!plan.entries.empty()) return plan;
  }
  return std::nullopt;
}

bool StepPlanner::HostHasItsTurn() const {
  return host_lead_ <= 0 && std::ranges::any_of(running_, &Sequence::on_host) &&
         std::ranges::none_of(in_flight_.steps(), &StepsInFlight::Record::on_host);
}

// Plans a step of the sequences that have host pages, or of those that have none.
StepPlan StepPlanner::PlanTier(bool on_host, const Sequence* alone) {
  // Both lists are made first, because assigning pages may move another sequence's to the host.
  std::vector<SequencePtr> prefilling = ReadyToPrefill(on_host);
  std::vector<SequencePtr> decoding;
  std::ranges::copy_if(running_, std::back_inserter(decoding), [=](const SequencePtr& sequence) {
    return sequence->on_host() == on_host && !sequence->is_prefilling() &&
           sequence->table.is_promised(sequence->rows.next_to_run());
  });
  for (std::vector<SequencePtr>* list : {&prefilling, &decoding}) {
    std::erase_if(*list, [=](const SequencePtr& other) { return alone && other.get() != alone; });
  }
  StepPlan plan{.runs_alone = alone != nullptr};
  int rows_left = memory_.capacity().max_step_tokens;
  for (const SequencePtr& sequence : decoding) {
    rows_left -= PlanRows(sequence, std::min(rows_left, 1), plan);
  }
  if (!prefilling.empty()) {
    PlanPrefills(prefilling, BudgetFor(std::min(rows_left, options_.max_prefill_tokens)), plan);
  }
  return plan;
}

// Oldest first. When several sequences need the same page next, the one with the least left to do
// computes it, and the others wait to adopt it.
std::vector<SequencePtr> StepPlanner::ReadyToPrefill(bool on_host) const {
  std::vector<SequencePtr> prefilling;
  std::ranges::copy_if(running_, std::back_inserter(prefilling), [](const SequencePtr& sequence) {
    return sequence->is_prefilling() && !sequence->table.awaits_disk;
  });
  std::ranges::stable_sort(
      prefilling, {}, [](const SequencePtr& sequence) { return sequence->rows.prefill_left(); });
  std::vector<SequencePtr> leaders;
  for (const SequencePtr& sequence : prefilling) {
    const auto leads = [&](const SequencePtr& other) {
      if (memory_.capacity().states == 0) return Follows(*sequence, *other);
      return memory_.has_state() && FollowsToSnapshot(*sequence, *other);
    };
    if (std::ranges::none_of(leaders, leads)) leaders.push_back(sequence);
  }
  std::ranges::sort(leaders, {}, &Sequence::arrival);
  std::erase_if(leaders, [=](const SequencePtr& leader) { return leader->on_host() != on_host; });
  return leaders;
}

PrefillBudget StepPlanner::BudgetFor(int max_tokens) const {
  const Capacity& capacity = memory_.capacity();
  const bool keeps_chunks_whole = capacity.attention_depth > 0 && capacity.prefers_whole_chunks &&
                                  std::ranges::all_of(running_, &Sequence::is_prefilling);
  return {max_tokens,
          std::max(capacity.attention_depth, keeps_chunks_whole ? kDepthOfWholeChunks : 0)};
}

// The oldest prompt is planned first. It gets what the shorter prompts would leave of the budget,
// but at least half. The others then share the rest, shortest first.
void StepPlanner::PlanPrefills(const std::vector<SequencePtr>& sequences, PrefillBudget budget,
                               StepPlan& plan) {
  std::vector<SequencePtr> shortest_first = sequences;
  std::ranges::stable_sort(shortest_first, {}, [&](const SequencePtr& sequence) {
    return budget.Cost(sequence->rows.next_to_run(), sequence->rows.prefill_left());
  });
  const SequencePtr& oldest = sequences.front();
  PrefillBudget after_shorter = budget;
  for (const SequencePtr& sequence : shortest_first) {
    if (sequence == oldest) break;
    after_shorter.Spend(sequence->rows.next_to_run(), sequence->rows.prefill_left());
  }
  const int start = oldest->rows.next_to_run();
  const int share = std::max(budget.Affordable(start, 0.5), after_shorter.Affordable(start));
  budget.Spend(start, PlanChunk(oldest, share, plan));
  for (const SequencePtr& sequence : shortest_first) {
    if (sequence == oldest) continue;
    const int position = sequence->rows.next_to_run();
    budget.Spend(position, PlanChunk(sequence, budget.Affordable(position), plan));
  }
}

// If a prefix hit would follow the current page, the chunk stops at the end of that page. This
// happens when the cache has evicted only the first page of a prefix.
int StepPlanner::PlanChunk(const SequencePtr& sequence, int max_rows, StepPlan& plan) {
  const RowCursors& rows = sequence->rows;
  const int next_page = rows.next_to_run() / kPageTokens + 1;
  if (max_rows > 0 && memory_.HasHitAfter(sequence->table, next_page, rows.next_to_score())) {
    max_rows = std::min(max_rows, next_page * kPageTokens - rows.next_to_run());
  }
  return PlanRows(sequence, std::min(max_rows, rows.prefill_left()), plan);
}

// Plans as many of the sequence's next `max_rows` rows as can run, and returns their number.
int StepPlanner::PlanRows(const SequencePtr& sequence, int max_rows, StepPlan& plan) {
  const int begin = sequence->rows.next_to_run();
  if (sequence->suspect.must_run_alone() && !plan.runs_alone) {
    max_rows = std::min(max_rows, sequence->suspect.begin - begin);
  }
  max_rows = std::min(max_rows, RowsBeforeRopeSwitch(*sequence));
  if (max_rows <= 0) return 0;
  const int end = memory_.Assign(sequence->table, begin + max_rows);
  if (end > begin) plan.entries.push_back({.sequence = sequence, .begin = begin, .end = end});
  return end - begin;
}

// A sequence that has no such rows left keeps its slot until the token of its last row arrives.
int StepPlanner::RowsBeforeRopeSwitch(const Sequence& sequence) const {
  const int limit = memory_.capacity().rope_switch_length;
  return sequence.length() > limit ? INT_MAX : limit - sequence.rows.next_to_run();
}

// While prompts are being read, the shards have no time to spare for guesses.
bool StepPlanner::MayDraft() const {
  return options_.max_drafts > 0 && std::ranges::none_of(running_, &Sequence::is_prefilling);
}

// After the row that the sequence runs next.
int StepPlanner::MostDrafts(const Sequence& sequence) const {
  if (!sequence.drafter || sequence.suspect.failures > 0) return 0;
  const int row = sequence.rows.next_to_run();
  // A page is sealed when its last row has run, so that row is never a guess.
  const int left_in_page = kPageTokens - 2 - row % kPageTokens;
  return std::min({options_.max_drafts, left_in_page, sequence.table.max_length - row - 1,
                   RowsBeforeRopeSwitch(sequence) - 1});
}

// A text that is plainly repeating itself needs no model.
bool StepPlanner::WantsGuesses(const Sequence& sequence) const {
  constexpr int kSureDrafts = 3;
  constexpr double kSureChance = 0.6;
  return model_drafter_.IsOnFor(sequence) && MostDrafts(sequence) > 0 && sequence.drafter &&
         sequence.drafter->Reach(kSureDrafts, kSureChance) < kSureDrafts;
}

std::vector<Proposal> StepPlanner::PlanProposals() {
  std::vector<Proposal> proposals;
  for (const SequencePtr& sequence : running_) {
    if (!WantsGuesses(*sequence)) continue;
    if (auto proposal = model_drafter_.Propose(*sequence, MostDrafts(*sequence))) {
      proposals.push_back(*std::move(proposal));
    }
  }
  return proposals;
}

void StepPlanner::AddDrafts(StepPlan& plan) const {
  int rows_left = memory_.capacity().max_step_tokens - static_cast<int>(plan.entries.size());
  for (StepPlan::Entry& entry : plan.entries) {
    Sequence& sequence = *entry.sequence;
    const int limit = std::min(MostDrafts(sequence), rows_left);
    if (limit <= 0 || !sequence.drafter) continue;
    entry.drafts = model_drafter_.Draft(sequence, limit);
    const bool are_guesses = !entry.drafts.empty();
    const int wanted = are_guesses
                           ? static_cast<int>(entry.drafts.size())
                           : sequence.drafter->Reach(limit, LeastDraftChance(running_.size()));
    const int count = memory_.AssignDrafts(sequence.table, wanted);
    entry.drafts.resize(std::max(count, 0));
    if (count <= 0) continue;
    if (!are_guesses) entry.drafts = sequence.drafter->Draft(sequence.tokens, count);
    entry.are_guesses = are_guesses;
    rows_left -= count;
  }
}

}  // namespace nybble::scheduler
