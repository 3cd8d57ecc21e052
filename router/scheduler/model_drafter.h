// Has the shards' proposer guess how sequences go on, and turns its guesses into drafts.
//
// It gives each running sequence a seat, knows what each seat holds, and learns for each sequence
// how far the proposer's own confidence can be trusted. See common/protocol/proposal.h.

#ifndef NYBBLE_ROUTER_SCHEDULER_MODEL_DRAFTER_H_
#define NYBBLE_ROUTER_SCHEDULER_MODEL_DRAFTER_H_

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "common/protocol/proposal.h"
#include "router/scheduler/draft_budget.h"
#include "router/scheduler/sequence.h"
#include "router/scheduler/steps_in_flight.h"

namespace nybble::scheduler {

class ModelDrafter {
 public:
  // With `always`, no time is measured, and every guess is made and run.
  ModelDrafter(const std::deque<SequencePtr>& running, const DraftSeats& room, bool always);

  // After the shards have started afresh, with empty seats.
  void Reset(const DraftSeats& room);

  // Whether guessing is worth trying for a running sequence, once they all decode. One whose
  // guesses keep missing rests for a while, so that it does not spend the balance that all share.
  bool IsOnFor(const Sequence& sequence) const;

  // The proposal for up to `limit` guesses after the sequence's last token. None if that has been
  // made, if its hidden state was not kept, or if it now begins to rest.
  std::optional<Proposal> Propose(const Sequence& sequence, int limit);

  // Those of its guesses that are worth a row each.
  std::vector<TokenId> Draft(const Sequence& sequence, int limit) const;

  // Has a step keep its rows' hidden states, if the proposer reads those.
  void KeepStates(const StepPlan& plan, Step& step);

  // Takes the guesses and the time of the oldest step in flight.
  void Learn(const StepsInFlight::Record& step, const StepResult& result, double seconds);

 private:
  struct Seat {
    std::optional<uint64_t> owner;  // By Sequence::arrival.
    int length = 0;                 // The tokens that it holds,
    int end = 0;                    // which end at this position of the sequence.
    int states_begin = 0;           // The positions whose hidden states it was sent.
    int states_end = 0;
    Guesses guesses;  // From `end` on.
    // Decaying sums over guesses that have been checked: the right ones, and those expected.
    double right = 4;
    double expected = 4;
    int misses = 0;    // Proposals in a row whose first guess was wrong.
    int rest_end = 0;  // The sequence's length when its rest is over. 0 again after a right guess.

    double Trust() const { return right / expected; }
  };

  bool IsOn() const;
  const Seat* Find(const Sequence& sequence) const;
  int SeatOf(const Sequence& sequence);
  static void CheckGuesses(const Sequence& sequence, Seat& seat);
  int batch() const { return static_cast<int>(running_.size()); }

  const std::deque<SequencePtr>& running_;
  DraftSeats room_;
  bool always_;
  std::vector<Seat> seats_;
  DraftBudget budget_;
  bool is_proposing_ = false;
  int failed_proposals_ = 0;  // In a row: the shards failed before they had answered.
};

}  // namespace nybble::scheduler

#endif  // NYBBLE_ROUTER_SCHEDULER_MODEL_DRAFTER_H_
