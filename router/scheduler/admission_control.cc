#include "router/scheduler/admission_control.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/log/check.h"

namespace nybble::scheduler {
namespace {

// A sequence is admitted only if it and all running ones can then grow by this many tokens. So a
// prefill is never thrown away at once, and a preempted sequence waits until there is real room.
constexpr int kHeadroomTokens = kPageTokens;

bool IsCancelled(const SequencePtr& sequence) { return sequence->listener->cancelled(); }

}  // namespace

void AdmissionControl::Update() {
  // By index, because a preemption erases entries, though only those after the current one.
  for (size_t i = 0; i < running_.size(); ++i) {
    if (!running_[i]->is_prefilling()) GrowOrPreempt(*running_[i]);
  }
  for (const SequencePtr& sequence : running_) {
    if (sequence->is_prefilling()) AdoptCachedPages(*sequence);
  }
  ReclaimPromisedPages();
  AdmitWaiting();
  for (const SequencePtr& sequence : running_) memory_.RestoreFromHost(sequence->table);
}

void AdmissionControl::Remove(const SequencePtr& sequence) {
  if (sequence->has_slot()) {
    memory_.Release(sequence->table);
    std::erase(running_, sequence);
  } else {
    waiting_.erase(sequence);
  }
}

std::vector<SequencePtr> AdmissionControl::RemoveCancelled() {
  std::vector<SequencePtr> cancelled;
  std::ranges::copy_if(running_, std::back_inserter(cancelled), IsCancelled);
  for (const SequencePtr& sequence : cancelled) Remove(sequence);
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    if (IsCancelled(*next)) {
      cancelled.push_back(std::move(waiting_.extract(next++).value()));
    } else {
      ++next;
    }
  }
  return cancelled;
}

void AdmissionControl::Requeue(const SequencePtr& sequence) {
  Remove(sequence);
  waiting_.insert(sequence);
}

void AdmissionControl::RequeueAll(std::span<const SequencePtr> open) {
  waiting_.clear();
  for (const SequencePtr& sequence : open) {
    if (sequence->has_slot()) Remove(sequence);
    Add(sequence);
  }
}

// Makes room for one more token. If only older sequences hold pages, this one pauses.
void AdmissionControl::GrowOrPreempt(Sequence& sequence) {
  while (!memory_.Grow(sequence.table, sequence.rows.next_to_run() + 1) &&
         PreemptYoungerThan(sequence, Need::kHistoryPages)) {
  }
}

// More can be promised than there is for two reasons. A long prompt now needs the pages that it
// lent. Or a window has passed pages that did not come free, because another sequence shares them.
void AdmissionControl::ReclaimPromisedPages() {
  while (memory_.SparePages() < 0)
    CHECK(PreemptYoungerThan(*running_.front(), Need::kHistoryPages));
}

bool AdmissionControl::PreemptYoungerThan(const Sequence& sequence, Need need) {
  const auto youngest = std::find_if(running_.rbegin(), running_.rend(), [&](const auto& other) {
    return need == Need::kAnything || memory_.UsesHistoryPages(other->table);
  });
  if (youngest == running_.rend() || (*youngest)->arrival <= sequence.arrival) return false;
  Requeue(SequencePtr(*youngest));  // A copy, because the original is erased.
  ++preemptions_;
  return true;
}

// Prompts share one budget in a step, so room for one chunk serves them all. A prompt that lends
// pages keeps as many unused, and its chunks borrow those first.
AdmissionControl::Room AdmissionControl::RoomToAdmit() const {
  Room room{.spare = memory_.SparePages()};
  for (const SequencePtr& sequence : running_) {
    const int length = std::max(sequence->rows.prefill_end(), sequence->rows.next_to_run());
    room.spare -= memory_.MissingPages(sequence->table, length + kHeadroomTokens);
    if (!sequence->is_prefilling()) continue;
    const int borrowed = memory_.BorrowedPages(sequence->rows.next_to_run(), length);
    room.borrowed =
        std::max(room.borrowed, borrowed - memory_.LendablePages(sequence->table, length));
  }
  return room;
}

// Walks the queue from its oldest sequence, and admits each one that fits. One that does not fit is
// passed over, unless it is the oldest of all open sequences. Then every running sequence is one
// that passed it earlier, and they are preempted until it fits, or it could wait forever. They may
// keep the pages that it would lend them anyway.
void AdmissionControl::AdmitWaiting() {
  if (waiting_.empty() || !memory_.has_free_slot()) return;
  Room room = RoomToAdmit();
  for (auto next = waiting_.begin(); next != waiting_.end() && memory_.has_free_slot();) {
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): it outlives its entry.
    const SequencePtr sequence = *next;
    const bool is_first = next == waiting_.begin();
    const bool is_oldest =
        is_first && (running_.empty() || sequence->arrival < running_.front()->arrival);
    const int lendable = is_oldest ? memory_.LendablePages(sequence->table, sequence->length()) : 0;
    if (Fits(*sequence, is_oldest ? Room{.spare = room.spare + lendable} : room,
             /*counts_hit=*/is_first)) {
      waiting_.erase(next);
      Admit(sequence);
      ReclaimPromisedPages();  // After a prefix hit, it has less to lend than was counted above.
    } else if (!is_oldest) {
      ++next;
      continue;
    } else if (sequence->awaits_sampled_tokens() ||
               !PreemptYoungerThan(*sequence, Need::kAnything)) {
      return;
    }
    room = RoomToAdmit();
    next = is_first ? waiting_.begin() : waiting_.lower_bound(sequence);
  }
}

// A preempted sequence waits for its tokens in flight, because they are part of its next prefill.
// Searching the prefix cache is slow, so only the head of the queue gets credit for a hit.
//
// A whole chunk must have pages to borrow, or it would shrink to a single page. No sequence asks
// for more than the whole cache, so one that is alone always fits.
bool AdmissionControl::Fits(const Sequence& sequence, Room room, bool counts_hit) const {
  const memory::PageTable& table = sequence.table;
  if (sequence.awaits_sampled_tokens() || !memory_.HasOpenPagesFor(table) || !memory_.has_state()) {
    return false;
  }
  const int length = sequence.length() + kHeadroomTokens;
  const auto fits = [&](int missing, int hit) {
    const int borrowed = std::max(room.borrowed, memory_.BorrowedPages(hit, sequence.length()));
    return std::min<int64_t>(missing + borrowed, memory_.capacity().HistoryPages()) <= room.spare;
  };
  if (fits(memory_.MissingPages(table, length), 0)) return true;
  if (!counts_hit) return false;
  const int hit = memory_.LongestHit(table, sequence.rows.next_to_score());
  return fits(memory_.MissingPagesAfterHit(table, length, hit), hit);
}

void AdmissionControl::Admit(const SequencePtr& sequence) {
  memory_.Admit(sequence->table, sequence->length());
  StepsInFlight::BeginPrefill(*sequence);
  AdoptCachedPages(*sequence);
  memory_.LookOnDisk(sequence->table, sequence->rows.next_to_score());
  running_.insert(std::ranges::upper_bound(running_, sequence, OldestFirst()), sequence);
}

// A row that is to be scored must be run, so a hit ends before the first such row. A hit may also
// come in the middle of a prefill, when another sequence has computed the same pages meanwhile.
void AdmissionControl::AdoptCachedPages(Sequence& sequence) {
  if (memory_.AdoptCachedPages(sequence.table, sequence.rows.next_to_score())) {
    in_flight_.SkipCachedRows(sequence, sequence.table.length);
  }
}

}  // namespace nybble::scheduler
