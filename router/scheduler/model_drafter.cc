#include "router/scheduler/model_drafter.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/log/log.h"

namespace nybble::scheduler {
namespace {

// A guess of probability p is right about p to this power of the time, since a small model is less
// sure than it has reason to be.
constexpr double kConfidencePower = 0.65;
constexpr double kUsualChance = 0.7;  // Of a guess that is yet to be made.
constexpr double kDecay = 31.0 / 32;

// While guessing is on trial, the seats together start from this many of their sequences' last
// tokens. With so many for each, catching up would end the trial before any guess had run.
constexpr int kTrialTokens = 96;
constexpr int kLeastTrialTokens = 24;  // For each seat.

// More new tokens than this take the proposer much longer than one.
constexpr size_t kFewTokens = 16;

// If half of the first guesses are right, a run this long comes once in 8,000 proposals.
constexpr int kMissesBeforeRest = 12;
constexpr int kRestTokens = 256;

constexpr int kMostFailedProposals = 2;

// 0 for a NaN.
double Confidence(const TokenLogprob& guess) {
  return guess.logprob <= 0 ? std::exp(kConfidencePower * guess.logprob) : 0;
}

// The first draft is right if it is the token of the result's `row`.
int RightDrafts(const std::vector<TokenId>& drafts, const StepResult& result, size_t row) {
  size_t right = 0;
  while (right < drafts.size() && row + right < result.tokens.size() &&
         result.tokens[row + right].id == drafts[right]) {
    ++right;
  }
  return static_cast<int>(right);
}

}  // namespace

ModelDrafter::ModelDrafter(const std::deque<SequencePtr>& running, const DraftSeats& room,
                           bool always)
    : running_(running), room_(room), always_(always), seats_(room.count), budget_(room.count) {}

// The proposer may be what made the shards fail, and no request would be blamed for that.
void ModelDrafter::Reset(const DraftSeats& room) {
  room_ = room;
  seats_.assign(room.count, {});
  budget_ = DraftBudget(room.count);
  budget_.Pause();
  if (std::exchange(is_proposing_, false) && ++failed_proposals_ == kMostFailedProposals) {
    LOG(WARNING) << "Speculation: the shards have failed " << kMostFailedProposals
                 << " times in a row while guessing, so the model that guesses is now off";
  }
}

bool ModelDrafter::IsOn() const {
  return failed_proposals_ < kMostFailedProposals && batch() > 0 && batch() <= room_.count &&
         (always_ || budget_.Allows(batch())) && std::ranges::none_of(running_, &Sequence::on_host);
}

bool ModelDrafter::IsOnFor(const Sequence& sequence) const {
  const Seat* seat = Find(sequence);
  return IsOn() && (seat == nullptr || sequence.length() >= seat->rest_end);
}

const ModelDrafter::Seat* ModelDrafter::Find(const Sequence& sequence) const {
  const auto found = std::ranges::find(seats_, std::optional(sequence.arrival), &Seat::owner);
  return found == seats_.end() ? nullptr : &*found;
}

// There are no more running sequences than seats, and it is one of them.
int ModelDrafter::SeatOf(const Sequence& sequence) {
  if (const Seat* own = Find(sequence)) return static_cast<int>(own - seats_.data());
  const auto vacant = std::ranges::find_if(seats_, [this](const Seat& seat) {
    return std::ranges::none_of(
        running_, [&](const SequencePtr& other) { return seat.owner == other->arrival; });
  });
  *vacant = {.owner = sequence.arrival};
  return static_cast<int>(vacant - seats_.begin());
}

// Guesses that were not run count too, as far as the tokens since have followed them.
void ModelDrafter::CheckGuesses(const Sequence& sequence, Seat& seat) {
  for (int position = seat.end; const TokenLogprob& guess : std::exchange(seat.guesses, {})) {
    if (position == sequence.length()) break;
    const bool is_right = sequence.tokens[position] == guess.id;
    if (position++ == seat.end) seat.misses = is_right ? 0 : seat.misses + 1;
    if (is_right) seat.rest_end = 0;
    seat.right = kDecay * seat.right + (is_right ? 1 : 0);
    seat.expected = kDecay * seat.expected + Confidence(guess);
    if (!is_right) break;
  }
}

std::optional<Proposal> ModelDrafter::Propose(const Sequence& sequence, int limit) {
  Proposal proposal{.seat = SeatOf(sequence), .most_guesses = limit, .least_logprob = -INFINITY};
  Seat& seat = seats_[proposal.seat];
  const int length = sequence.length();
  if (seat.end == length || (room_.read_states && seat.states_end < length - 1))
    return std::nullopt;
  CheckGuesses(sequence, seat);
  if (!always_ && seat.misses == kMissesBeforeRest) {
    seat.misses = 0;
    seat.rest_end = length + kRestTokens;
    return std::nullopt;
  }

  // A seat that is full, or too far behind, starts again from the sequence's last tokens.
  const bool is_on_trial = !always_ && (!budget_.is_proven() || seat.rest_end > 0);
  const int most_tokens =
      is_on_trial ? std::max(kTrialTokens / batch(), kLeastTrialTokens) : room_.tokens / 2;
  int earliest = std::max(length - std::min(most_tokens, room_.tokens - limit - 1), 0);
  if (room_.read_states) {
    earliest = std::max({earliest, seat.states_begin + 1, length - DraftSeats::kKeptStates});
  }
  if (earliest >= length) return std::nullopt;
  if (seat.length == 0 || seat.end < earliest ||
      seat.length + length - seat.end + limit > room_.tokens) {
    seat.length = 0;
    seat.end = earliest;
    // Attention leans on a text's first token, whatever that is.
    if (earliest > 0 && !room_.read_states) proposal.tokens = {sequence.tokens.front()};
  }
  proposal.position = seat.length;
  proposal.first_state = std::max(seat.end - 1, 0);
  proposal.tokens.insert(proposal.tokens.end(), sequence.tokens.begin() + seat.end,
                         sequence.tokens.end());
  seat.length += static_cast<int>(proposal.tokens.size());
  seat.end = length;
  is_proposing_ = true;
  if (!always_) {
    const double next_chance = seat.Trust() * seat.Trust() * kUsualChance;
    proposal.least_logprob = static_cast<float>(
        std::log(budget_.LeastChanceToMake(batch()) / next_chance) / kConfidencePower);
    // Until both costs have been measured, they are taken to be those of about two guesses.
    if (!std::isfinite(proposal.least_logprob)) proposal.most_guesses = std::min(limit, 2);
  }
  return proposal;
}

std::vector<TokenId> ModelDrafter::Draft(const Sequence& sequence, int limit) const {
  const Seat* seat = Find(sequence);
  std::vector<TokenId> drafts;
  if (seat == nullptr || seat->end != sequence.length() || !IsOn()) return drafts;
  const double least_chance = always_ ? 0 : budget_.LeastChanceToRun(batch());
  for (double chance = 1; const TokenLogprob& guess : seat->guesses) {
    chance *= std::min(seat->Trust() * Confidence(guess), 1.0);
    if (std::ssize(drafts) == limit || chance < least_chance) break;
    drafts.push_back(guess.id);
  }
  return drafts;
}

void ModelDrafter::KeepStates(const StepPlan& plan, Step& step) {
  if (!room_.read_states || batch() > room_.count) return;
  for (size_t i = 0; i < plan.entries.size(); ++i) {
    const StepPlan::Entry& entry = plan.entries[i];
    if (step.sequences[i].scored_rows == 0) continue;
    step.sequences[i].seat = SeatOf(*entry.sequence);
    Seat& seat = seats_[step.sequences[i].seat];
    if (seat.states_end < entry.end - 1) seat.states_begin = entry.end - 1;
    seat.states_end = entry.end;
  }
}

void ModelDrafter::Learn(const StepsInFlight::Record& step, const StepResult& result,
                         double seconds) {
  const StepPlan& plan = step.plan;
  if (!plan.proposals.empty()) {
    is_proposing_ = false;
    failed_proposals_ = 0;
    size_t passes = 1;
    bool catches_up = false;
    for (size_t i = 0; i < std::min(plan.proposals.size(), result.guesses.size()); ++i) {
      seats_[plan.proposals[i].seat].guesses = result.guesses[i];
      passes = std::max(passes, result.guesses[i].size());
      catches_up |= plan.proposals[i].tokens.size() > kFewTokens;
    }
    // Sequences may have been cancelled meanwhile, but none has been admitted.
    budget_.NoteProposal(std::max(batch(), 1), static_cast<int>(passes), catches_up, seconds);
    return;
  }
  size_t row = 0;
  DraftBudget::Drafts drafts;
  for (size_t i = 0; i < plan.entries.size(); ++i) {
    const StepPlan::Entry& entry = plan.entries[i];
    row += step.scored_rows[i];
    const int right = RightDrafts(entry.drafts, result, row - 1);
    row += entry.drafts.size();
    (entry.are_guesses ? drafts.guesses : drafts.from_text) +=
        static_cast<int>(entry.drafts.size());
    if (entry.are_guesses) drafts.right_guesses += right;
    // The rows of the right drafts have left their states too.
    const Seat* seat = Find(*entry.sequence);
    if (seat != nullptr && seat->states_end == entry.end)
      seats_[seat - seats_.data()].states_end += right;
  }
  const int sequences = static_cast<int>(plan.entries.size());
  if (sequences == 0 || sequences > room_.count || step.report.prefills || step.on_host) return;
  if (drafts.guesses > 0) {
    budget_.NoteDraftedStep(sequences, drafts, seconds);
  } else if (drafts.from_text == 0) {
    budget_.NotePlainStep(sequences, seconds);
  }
}

}  // namespace nybble::scheduler
