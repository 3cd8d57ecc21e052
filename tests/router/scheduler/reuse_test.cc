// Where snapshots of recurrent state lie, and what comes back from the disk.
#include <gtest/gtest.h>

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "tests/router/scheduler/rig.h"

namespace nybble::scheduler {
namespace {

using Tokens = std::vector<TokenId>;

Capacity Hybrid(int states, Capacity capacity = Fp16(400)) {
  capacity.states = states;
  return capacity;
}

Capacity WithDisk(Capacity capacity) {
  capacity.disk_page_buffers = 4;
  capacity.disk_state_buffers = capacity.states > 0 ? 2 : 0;
  return capacity;
}

// The first `count` of `start`, and then `added` tokens that depend on `topic`.
Tokens Continued(const Tokens& start, size_t count, int added, TokenId topic) {
  Tokens tokens(start.begin(), start.begin() + static_cast<int>(std::min(count, start.size())));
  for (int i = 0; i < added; ++i) tokens.push_back(1000 + 100 * topic + i % 97);
  return tokens;
}

SequenceRequest Asking(const Tokens& prompt, int new_tokens) {
  SequenceRequest request = Cached(MakeRequest(1, new_tokens));
  request.prompt = prompt;
  return request;
}

struct Turn {
  int64_t cached_tokens = 0;
  Tokens history;  // The prompt and the answer.
};

Turn Ask(Rig& rig, const Tokens& prompt, int new_tokens = 10, int revisable_from = 0) {
  const int64_t before = rig.batcher.load().cached_tokens;
  SequenceRequest request = Asking(prompt, new_tokens);
  request.revisable_from = revisable_from;
  const std::shared_ptr<Recorder> recorder = rig.Add(std::move(request));
  rig.Drain();
  EXPECT_TRUE(recorder->tokens == recorder->expected);
  Turn turn{rig.batcher.load().cached_tokens - before, prompt};
  for (const ScoredToken& token : recorder->tokens) turn.history.push_back(token.id);
  return turn;
}

int RowsRun(const Rig& rig) {
  int rows = 0;
  for (const Step& step : rig.steps) {
    for (const SequenceStep& sequence : step.sequences) rows += sequence.token_count;
  }
  return rows;
}

TEST(SnapshotTest, TheNextTurnResumesAtTheLastPageOfTheAnswer) {
  Rig rig(Hybrid(3), 512);
  const Turn first = Ask(rig, Continued({}, 0, 1000, 1), 300);
  EXPECT_EQ(Ask(rig, Continued(first.history, 1300, 30, 2)).cached_tokens, 1280);
}

TEST(SnapshotTest, ATurnThatRespellsTheAnswerAndItsOpeningKeepsThePrompt) {
  Rig rig(Hybrid(3), 512);
  const Turn first = Ask(rig, Continued({}, 0, 1026, 1), 300);
  EXPECT_EQ(Ask(rig, Continued(first.history, 1022, 90, 2)).cached_tokens, 960);
}

TEST(SnapshotTest, ReasoningThatIsDroppedAfterManyCallsKeepsWhatCameBeforeIt) {
  for (const int reasoning : {998, 0}) {
    Rig rig(Hybrid(5), 512);
    Tokens history = Continued({}, 0, 1000, 1);
    for (int call = 0; call < 8; ++call) {
      history = Continued(Ask(rig, history, 100, reasoning).history, SIZE_MAX, 100, 2);
    }
    // Without that hint, the calls' own snapshots have evicted it.
    EXPECT_EQ(Ask(rig, Continued(history, 998, 500, 3)).cached_tokens, reasoning > 0 ? 960 : 0);
  }
}

TEST(SnapshotTest, APlaceWhereRequestsHavePartedGetsOne) {
  Rig rig(Hybrid(8), 1000);
  const Tokens system = Continued({}, 0, 400, 1);
  Ask(rig, Continued(system, 400, 500, 2));
  EXPECT_EQ(Ask(rig, Continued(system, 400, 500, 3)).cached_tokens, 0);
  EXPECT_EQ(Ask(rig, Continued(system, 400, 500, 4)).cached_tokens, 384);
}

TEST(SnapshotTest, RequestsThatArriveTogetherReadWhatTheyShareOnce) {
  Rig rig(Hybrid(12), 512);
  const Tokens system = Continued({}, 0, 1500, 1);
  for (int topic = 2; topic < 6; ++topic) rig.Add(Asking(Continued(system, 1500, 200, topic), 1));
  rig.Drain();
  EXPECT_EQ(RowsRun(rig), 1472 + 4 * (1700 - 1472));
}

TEST(SnapshotTest, NineStatesServeSixUsersWhoseAnswersAreDropped) {
  Rig rig(Hybrid(9), 512);
  std::vector<Tokens> prompts(6);
  for (int turn = 0; turn < 5; ++turn) {
    for (int user = 0; Tokens& prompt : prompts) {
      const auto before = std::ssize(prompt);
      prompt = Continued(prompt, SIZE_MAX, turn == 0 ? 1000 : 150, ++user);
      EXPECT_GT(Ask(rig, prompt, 140).cached_tokens, before - 80) << turn << " " << user;
    }
  }
}

TEST(SnapshotTest, ALongConversationOutlastsShortRequestsAndDrafts) {
  Rig rig(Hybrid(9), 512, /*max_drafts=*/8);
  const Tokens prompt = Continued({}, 0, 2000, 1);
  Ask(rig, prompt);
  for (int topic = 2; topic < 14; ++topic) Ask(rig, Continued({kEchoToken}, 1, 90, topic), 60);
  EXPECT_GT(rig.batcher.load().accepted_tokens, 0);
  EXPECT_EQ(Ask(rig, Continued(prompt, 2000, 30, 2)).cached_tokens, 1984);
}

TEST(SnapshotTest, OneThatIsEvictedComesBackFromTheHost) {
  Capacity capacity = Hybrid(3);
  capacity.host_states = 8;
  Rig rig(capacity, 512);
  const Turn first = Ask(rig, Continued({}, 0, 300, 1));
  for (int topic = 2; topic < 6; ++topic) Ask(rig, Continued({}, 0, 300, topic));
  EXPECT_EQ(Ask(rig, first.history).cached_tokens, 256);
}

class DiskTierTest : public testing::TestWithParam<Capacity> {};

TEST_P(DiskTierTest, AConversationOutlivesARestart) {
  Rig rig(GetParam(), 512);
  const Turn first = Ask(rig, Continued({}, 0, 3000, 1), 200);
  EXPECT_EQ(rig.batcher.load().pending_disk_writes, 0);
  rig.Restart(GetParam());
  EXPECT_EQ(Ask(rig, Continued(first.history, 3200, 30, 2)).cached_tokens, 3136);
}

TEST_P(DiskTierTest, AConversationOutlivesItsEviction) {
  Rig rig(GetParam(), 512);
  const Turn first = Ask(rig, Continued({}, 0, 3000, 1));
  for (int topic = 2; topic < 7; ++topic) Ask(rig, Continued({}, 0, 3000, topic));
  EXPECT_EQ(Ask(rig, first.history).cached_tokens, 3008);
  EXPECT_GT(rig.batcher.load().disk_reads, 40);
}

TEST_P(DiskTierTest, ReadingTheEndOfAConversationDoesNotEvictItsStart) {
  Rig rig(GetParam(), 512);
  const Turn first = Ask(rig, Continued({}, 0, 2600, 1));
  Ask(rig, Continued({}, 0, 2600, 2));
  EXPECT_EQ(Ask(rig, first.history).cached_tokens, 2560);
}

TEST_P(DiskTierTest, ARequestWaitsOnlyForWhatMemoryLacks) {
  Rig rig(GetParam(), 512);
  const Turn first = Ask(rig, Continued({}, 0, 3000, 1));
  rig.steps.clear();
  Ask(rig, Continued(first.history, 3010, 200, 2));
  ASSERT_EQ(rig.steps.front().disk_tasks.size(), 1U);
  EXPECT_LE(rig.steps.front().disk_tasks.front().entries.size(), 2U * 3);
}

TEST_P(DiskTierTest, LostEntriesAreWrittenAgainFromMemory) {
  Rig rig(GetParam(), 512);
  const Turn first = Ask(rig, Continued({}, 0, 3000, 1));
  rig.executor.disk().entries.clear();
  Ask(rig, first.history);
  rig.Restart(GetParam());
  EXPECT_EQ(Ask(rig, first.history).cached_tokens, 3008);
}

TEST_P(DiskTierTest, ADiskThatHangsHoldsUpOneRequestBrieflyAndNoStream) {
  Rig rig(GetParam(), 512);
  rig.executor.disk().hangs = true;
  const auto stream = rig.Add(Asking(Continued({}, 0, 10, 1), 40));
  rig.Turn();
  const auto waiting = rig.Add(Asking(Continued({}, 0, 300, 2), 1));
  for (int turn = 0; turn < 12; ++turn) rig.Turn();
  EXPECT_EQ(stream->tokens.size(), 13U);
  EXPECT_EQ(waiting->tokens.size(), 1U);

  const auto later = rig.Add(Asking(Continued({}, 0, 300, 3), 1));
  for (int turn = 0; turn < 2; ++turn) rig.Turn();
  EXPECT_EQ(later->tokens.size(), 1U);
  rig.Drain();
}

Capacity Windowed() {
  Capacity capacity = Fp16(130);
  capacity.groups = {{}, {.window = 100}};
  capacity.max_total_tokens = 4096;
  return capacity;
}

INSTANTIATE_TEST_SUITE_P(Caches, DiskTierTest,
                         testing::Values(WithDisk(Fp16(64)), WithDisk(Quantized(12, 64)),
                                         WithDisk(Windowed()),
                                         WithDisk(Hybrid(4, Quantized(12, 64)))));

}  // namespace
}  // namespace nybble::scheduler
