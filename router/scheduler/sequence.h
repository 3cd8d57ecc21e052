// One request's progress through the Batcher.

#ifndef NYBBLE_ROUTER_SCHEDULER_SEQUENCE_H_
#define NYBBLE_ROUTER_SCHEDULER_SEQUENCE_H_

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "common/base/token_id.h"
#include "common/protocol/sampling.h"
#include "router/memory/page_table.h"
#include "router/scheduler/drafter.h"
#include "router/scheduler/sequence_request.h"

namespace nybble::scheduler {

// How far a sequence has got. Row r runs the token at position r, and scoring it yields the token
// at position r + 1. Anyone may read the cursors, but only StepsInFlight moves them.
class RowCursors {
 public:
  explicit RowCursors(int first_scored_row)
      : next_to_score_(first_scored_row), next_to_receive_(first_scored_row) {}

  // The first row that no planned step runs. It returns to 0 with each admission.
  int next_to_run() const { return next_to_run_; }

  // The first row whose token is wanted, and that no planned step scores. Each row is scored once,
  // so this survives a preemption: the results in flight still count.
  int next_to_score() const { return next_to_score_; }

  // The rows before this one are a prefill: their tokens were known at admission.
  int prefill_end() const { return prefill_end_; }
  int prefill_left() const { return std::max(0, prefill_end_ - next_to_run_); }

  // Whether a step has put the sequence into its present slot on the shards.
  bool reached_shards() const { return reached_shards_; }

 private:
  friend class StepsInFlight;

  int next_to_run_ = 0;
  int next_to_score_;
  int next_to_receive_;  // The first scored row whose result has not arrived.
  int furthest_ = 0;     // The rows that were ever run, or found in the prefix cache.
  int prefill_end_ = 0;
  bool reached_shards_ = false;
};

// The rows [begin, end) were in flight each of the last `failures` times that the shards failed.
struct SuspectRows {
  int failures = 0;  // 0 again once those rows have run.
  int begin = 0;
  int end = 0;

  // After two failures the rows get steps of their own, which shows whether they are the cause.
  bool must_run_alone() const { return failures >= 2; }
  bool failed_alone_too() const { return failures >= 4; }
};

struct Sequence {
  uint64_t arrival = 0;         // Lower is older.
  std::vector<TokenId> tokens;  // The prompt, then the output received so far.
  SamplingParams sampling;
  int32_t adapter = kNoAdapter;
  std::shared_ptr<SequenceListener> listener;  // Null once the sequence has ended.
  Ticket ticket;
  std::shared_ptr<TokenGuide> guide;  // Optional, and null once the sequence has ended.
  RowCursors rows;
  memory::PageTable table;
  bool started = false;    // The listener has had OnStart.
  bool cut_short = false;  // The shards came back with too little room for all of its output.
  SuspectRows suspect;
  std::optional<Drafter> drafter;  // When speculating, from the first token of the output.

  int length() const { return static_cast<int>(tokens.size()); }
  bool has_ended() const { return listener == nullptr; }
  bool has_slot() const { return table.slot != memory::kNoSlot; }
  bool is_prefilling() const { return rows.prefill_left() > 0; }
  bool awaits_sampled_tokens() const { return rows.next_to_score() >= length(); }
  bool on_host() const { return table.host_pages > 0; }
};

using SequencePtr = std::shared_ptr<Sequence>;

}  // namespace nybble::scheduler

#endif  // NYBBLE_ROUTER_SCHEDULER_SEQUENCE_H_
