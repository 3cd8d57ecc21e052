// Seeded random requests, cancellations and restarts, on caches that are as small as they may be.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <memory>
#include <random>
#include <span>
#include <utility>
#include <vector>

#include "tests/router/scheduler/rig.h"

namespace nybble::scheduler {
namespace {

using ::testing::ElementsAre;

struct Totals {
  int64_t preemptions = 0;
  int64_t cached_tokens = 0;
  int64_t spills = 0;
  int64_t restores = 0;
  int64_t accepted_drafts = 0;
  int64_t rejected_drafts = 0;
  int64_t masked_steps = 0;
  int64_t resumed_states = 0;
  int64_t restored_states = 0;  // From the host.
  int64_t disk_reads = 0;
};

struct Features {
  bool masks = false;
  bool recurrence = false;
  bool disk = false;
};

class RandomLoad {
 public:
  RandomLoad(int seed, int groups, Features features)
      : random_(seed), groups_(groups), features_(features) {}

  // Adds to `totals` how often each mechanism came into play.
  void Run(Totals& totals) {
    const int prefill_tokens = Chance(4) ? Between(1, 8) : Between(9, 300);
    const Capacity capacity = TinyCapacity(prefill_tokens);
    Rig rig(capacity, prefill_tokens, /*max_drafts=*/Chance(2) ? 0 : Between(1, 20));
    FakeDisk& disk = rig.executor.disk();
    if (features_.disk) {
      disk.most_polls = Between(1, 8);
      disk.fails_one_in = Chance(2) ? 0 : Between(3, 30);
    }
    std::vector<std::shared_ptr<Recorder>> requests;
    const int restarts = Chance(3) ? 3 : 0;  // A fourth could count as a request's fault.
    while (requests.size() < 16) {
      if (Chance(20)) requests.push_back(AddRequest(rig, capacity.max_total_tokens));
      if (Chance(100) && !requests.empty()) {
        requests[Between(0, static_cast<int>(requests.size()) - 1)]->cancel = true;
      }
      if (rig.restarts < restarts && Chance(60)) rig.Restart(capacity);
      if (features_.disk && Chance(disk.hangs ? 30 : 200)) disk.hangs = !disk.hangs;
      rig.Turn(Chance(10) ? 1 : 2);
    }
    rig.Drain();

    for (const auto& request : requests) ExpectAsAlone(*request);
    const SchedulerLoad load = rig.batcher.load();
    EXPECT_THAT((std::vector{load.used_pages, load.used_states, load.queued, load.running}),
                ElementsAre(0, 0, 0, 0));
    ExpectPrefillWithin(prefill_tokens, rig.steps, capacity.slots);
    totals.accepted_drafts += load.accepted_tokens;
    totals.rejected_drafts += load.drafted_tokens - load.accepted_tokens;
    totals.preemptions += load.preemptions;
    totals.disk_reads += load.disk_reads;
    totals.cached_tokens += load.cached_tokens;
    for (const Step& step : rig.steps) {
      totals.masked_steps += step.masked ? 1 : 0;
      for (const PageMove& move : step.moves) {
        if (move.from_disk) continue;
        ++(move.to_host ? totals.spills : totals.restores);
        totals.restored_states += move.pool == PoolKind::kState && !move.to_host ? 1 : 0;
      }
      for (const SequenceStep& rows : step.sequences) {
        const bool resumes = rows.state.from != kNoState && rows.state.from != rows.state.to;
        totals.resumed_states += resumes && rows.position % kPageTokens == 0 ? 1 : 0;
      }
    }

    // Every page is still there, free or evictable.
    const auto longest = rig.Add(MakeRequest(capacity.max_total_tokens - 1, 1));
    rig.Drain();
    ExpectAsAlone(*longest);
  }

 private:
  int Between(int low, int high) { return std::uniform_int_distribution(low, high)(random_); }
  bool Chance(int one_in) { return Between(1, one_in) == 1; }

  // Down to the least that the shards guarantee.
  Capacity TinyCapacity(int prefill_tokens) {
    const int pages = Between(features_.recurrence ? 2 : 1, Chance(8) ? 40 : 9);
    Capacity capacity{.seals_pages = Chance(2), .groups = std::vector<StateGroup>(groups_)};
    int needed = 0;  // The history pages of one longest sequence.
    for (StateGroup& group : capacity.groups) {
      const bool slides = groups_ == 1 ? Chance(3) : !Chance(3);
      if (slides) group.window = Between(1, 3 * kPageTokens);
      const int touched = slides ? (group.window + kPageTokens - 2) / kPageTokens + 1 : pages;
      needed += std::min(touched, pages - (capacity.seals_pages ? 1 : 0));
    }
    if (capacity.seals_pages) {
      capacity.open_pages =
          groups_ * std::min(pages, 2) + (Chance(4) ? 0 : Between(1, 10 * groups_));
    }
    int& on_device = capacity.seals_pages ? capacity.sealed_pages : capacity.open_pages;
    on_device = needed + Between(0, 3) * Between(1, 2 * groups_ - 1);
    if (Chance(2) && on_device > groups_) {
      const int moved = Between(1, on_device - groups_);
      on_device -= moved;
      capacity.host_pages = moved + (Chance(2) ? 0 : Between(1, 8 * groups_));
    }
    capacity.attention_depth = Chance(2) ? 0 : Between(20, 500);
    capacity.prefers_whole_chunks = capacity.attention_depth % 2 == 1;
    capacity.slots = Between(1, 6);
    capacity.max_step_tokens = prefill_tokens + (Chance(4) ? 0 : capacity.slots);
    capacity.max_total_tokens = (pages * kPageTokens) - (Chance(2) ? 0 : Between(1, 50));
    capacity.rope_switch_length = Chance(3) ? Between(1, capacity.max_total_tokens) : 0;
    if (features_.recurrence) {
      capacity.states = Chance(4) ? Between(1, 3) : Between(4, 16);
      capacity.host_states = Chance(2) ? 0 : Between(1, 6);
    }
    if (features_.disk) {
      capacity.disk_page_buffers = Between(2, 12);
      capacity.disk_state_buffers = features_.recurrence ? 2 : 0;
    }
    return capacity;
  }

  std::shared_ptr<Recorder> AddRequest(Rig& rig, int max_total) {
    // Snapshots lie near the ends of prompts, so hits need requests that go on from the last one.
    const bool goes_on = features_.recurrence && !histories_.empty() && Chance(3);
    const int prompt_length = goes_on
                                  ? std::min(last_prompt_length_ + Between(0, 99), max_total - 1)
                                  : Between(1, Chance(2) ? max_total - 1 : max_total / 4);
    last_prompt_length_ = prompt_length;
    const int room = max_total - prompt_length;
    SequenceRequest request = MakeRequest(prompt_length, Chance(2) ? room : Between(1, room));
    request.score_prompt = Chance(4);
    if (features_.masks && Chance(2)) request.guide = std::make_shared<HashGuide>();
    if (features_.recurrence && Chance(3)) request.revisable_from = Between(1, prompt_length);
    if (Chance(2)) request.prompt.front() = kEchoToken;
    if (!Chance(5)) request.cache_salt = Chance(5) ? "other" : "";
    if (goes_on) {
      const int common = std::min(prompt_length, static_cast<int>(histories_.back().size()));
      std::copy_n(histories_.back().begin(), common, request.prompt.begin());
    } else if (!histories_.empty() && !Chance(3)) {
      const std::vector<TokenId>& earlier = histories_[random_() % histories_.size()];
      const int common = std::min(prompt_length, static_cast<int>(earlier.size()));
      std::copy_n(earlier.begin(), Chance(2) ? common : Between(0, common), request.prompt.begin());
    }
    std::vector<TokenId>& history = histories_.emplace_back(request.prompt);
    auto recorder = rig.Add(std::move(request));
    for (const ScoredToken& token : std::span(recorder->expected).last(recorder->tokens_wanted)) {
      history.push_back(token.id);
    }
    if (Chance(4)) {
      const int unwanted = Between(0, recorder->tokens_wanted - 1);
      recorder->tokens_wanted -= unwanted;
      recorder->expected.resize(recorder->expected.size() - unwanted);
    }
    return recorder;
  }

  static void ExpectAsAlone(Recorder& request) {
    if (request.cancel && request.tokens.size() < request.expected.size()) {
      request.expected.resize(request.tokens.size());
    }
    EXPECT_TRUE(request.tokens == request.expected);
    EXPECT_TRUE(request.cancel || request.flushed_end.try_wait());
  }

  static void ExpectPrefillWithin(int limit, const std::vector<Step>& steps, int slots) {
    std::vector<int> admitted_length(slots);
    for (const Step& step : steps) {
      for (const Admission& entry : step.admissions) {
        admitted_length[entry.slot] = static_cast<int>(entry.tokens.size());
      }
      int tokens = 0;
      for (const SequenceStep& entry : step.sequences) {
        if (entry.position < admitted_length[entry.slot]) tokens += entry.token_count;
      }
      ASSERT_LE(tokens, limit);
    }
  }

  std::mt19937 random_;
  int groups_;
  Features features_;
  int last_prompt_length_ = 0;
  std::vector<std::vector<TokenId>> histories_;  // Each request's prompt and output.
};

void RunLoads(int seeds, int least_groups, int most_groups, Features features = {}) {
  Totals totals;
  for (int seed = 0; seed < seeds && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    RandomLoad(seed, least_groups + seed % (most_groups - least_groups + 1), features).Run(totals);
  }
  // Each mechanism must have come into play, or the loads do not test it.
  const int hundreds = seeds / 100;
  EXPECT_GT(totals.preemptions, hundreds * 25);
  EXPECT_GT(totals.cached_tokens, hundreds * 63 * kPageTokens);
  EXPECT_GT(totals.spills, hundreds * 63);
  EXPECT_GT(totals.restores, hundreds * 7);
  EXPECT_GT(totals.accepted_drafts, hundreds * 625);
  EXPECT_GT(totals.rejected_drafts, hundreds * 625);
  EXPECT_EQ(totals.masked_steps > 0, features.masks);
  EXPECT_EQ(totals.resumed_states > hundreds * 25, features.recurrence);
  EXPECT_EQ(totals.restored_states > 0, features.recurrence);
  EXPECT_EQ(totals.disk_reads > hundreds * 25, features.disk);
}

TEST(RandomLoadTest, EachRequestGetsWhatItGetsAloneAndLeavesNoPageInUse) {
  RunLoads(/*seeds=*/800, /*least_groups=*/1, /*most_groups=*/1);
}

TEST(RandomLoadTest, TheSameHoldsWithSeveralStateGroups) {
  RunLoads(/*seeds=*/300, /*least_groups=*/2, /*most_groups=*/4);
}

TEST(RandomLoadTest, TheSameHoldsWithMasks) {
  RunLoads(/*seeds=*/300, /*least_groups=*/1, /*most_groups=*/2, {.masks = true});
}

TEST(RandomLoadTest, TheSameHoldsWithRecurrentState) {
  RunLoads(/*seeds=*/300, /*least_groups=*/1, /*most_groups=*/2, {.recurrence = true});
}

TEST(RandomLoadTest, TheSameHoldsWithADiskThatIsSlowFailsAndHangs) {
  RunLoads(/*seeds=*/200, /*least_groups=*/1, /*most_groups=*/3, {.disk = true});
  RunLoads(/*seeds=*/200, /*least_groups=*/1, /*most_groups=*/2,
           {.masks = true, .recurrence = true, .disk = true});
}

}  // namespace
}  // namespace nybble::scheduler
