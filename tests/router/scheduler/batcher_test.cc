#include "router/scheduler/batcher.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "tests/router/scheduler/rig.h"

namespace nybble::scheduler {
namespace {

using ::testing::ElementsAre;

TEST(BatcherTest, RunsDecodesFirstAndPromptsInChunks) {
  Rig rig(Fp16(16), /*max_prefill_tokens=*/100);
  const auto first = rig.Add(MakeRequest(30, 4));
  const auto second = rig.Add(MakeRequest(200, 2));
  rig.Drain();
  EXPECT_EQ(rig.TokenCounts(), (Counts{{30, 70}, {1, 100}, {1, 30}, {1, 1}}));
  EXPECT_EQ(first->tokens, first->expected);
  EXPECT_EQ(second->tokens, second->expected);
}

TEST(BatcherTest, PlansTheNextStepBeforeItHasSeenTheLastToken) {
  Rig rig(Fp16(1), 100);
  rig.Add(MakeRequest(5, 2));
  EXPECT_TRUE(rig.batcher.PlanStep().has_value());
  EXPECT_TRUE(rig.batcher.PlanStep().has_value());
  EXPECT_FALSE(rig.batcher.PlanStep().has_value()) << "Planned past max_new_tokens";
}

TEST(BatcherTest, ShrinksChunksToTheFreeOpenPages) {
  Rig rig(Quantized(/*open_pages=*/2, /*sealed_pages=*/4), 512);
  const auto request = rig.Add(MakeRequest(319, 1));
  rig.Drain();
  EXPECT_EQ(rig.TokenCounts(), (Counts{{128}, {64}, {64}, {63}}));
  EXPECT_EQ(request->tokens, request->expected);
}

TEST(BatcherTest, ReusesPagesBeforeTouchingNewOnes) {
  Rig rig(Fp16(100), 512);
  for (int i = 0; i < 3; ++i) {
    rig.Add(MakeRequest(150, 1));
    rig.Drain();
    std::vector<int> pages;
    for (const auto& page : rig.steps.back().sequences[0].pages) pages.push_back(page.open_page);
    EXPECT_THAT(pages, ElementsAre(0, 1, 2));
  }
}

TEST(BatcherTest, PreemptsTheYoungestOnceAndScoresItsPromptOnce) {
  for (const Capacity& capacity : {Fp16(6), Quantized(8, 5)}) {
    Rig rig(capacity, 512);
    const auto older = rig.Add(MakeRequest(20, 360));
    SequenceRequest scored = MakeRequest(20, 360);
    scored.score_prompt = true;
    const auto younger = rig.Add(std::move(scored));
    while (!older->ended()) rig.Turn();
    EXPECT_EQ(rig.batcher.load().steps, 360) << "The oldest had to wait";
    rig.Drain();
    EXPECT_EQ(rig.batcher.load().preemptions, 1);
    EXPECT_EQ(older->tokens, older->expected);
    EXPECT_EQ(younger->tokens, younger->expected);
    EXPECT_EQ(younger->starts, 1);
  }
}

TEST(BatcherTest, ShortRequestsPassOneThatWaitsForPagesAndGiveWayOnceItIsTheOldest) {
  Rig rig(Fp16(5), 512);
  const auto oldest = rig.Add(MakeRequest(10, 40));
  const auto large = rig.Add(MakeRequest(300, 1));
  const auto passing = rig.Add(MakeRequest(1, 60));
  while (!oldest->ended()) rig.Turn();
  EXPECT_EQ(passing->tokens.size(), 40U);
  rig.Turn();
  EXPECT_EQ(large->starts, 1);
  rig.Drain();
  for (const auto& request : {large, passing}) EXPECT_EQ(request->tokens, request->expected);
}

TEST(BatcherTest, CancellingFreesPagesBeforeTheNextStep) {
  Rig rig(Fp16(4), 512);
  const auto running = rig.Add(MakeRequest(200, 50));
  const auto queued = rig.Add(MakeRequest(200, 50));
  rig.Turn();
  EXPECT_EQ(rig.batcher.load().used_pages, 4);
  EXPECT_EQ(rig.batcher.load().queued, 1);

  running->cancel = queued->cancel = true;
  rig.batcher.DropCancelled();
  const SchedulerLoad load = rig.batcher.load();
  EXPECT_THAT((std::vector{load.used_pages, load.queued, load.running}), ElementsAre(0, 0, 0));
  rig.Drain();
  EXPECT_EQ(running->tokens.size(), 1U) << "The step in flight was not discarded";
  EXPECT_EQ(queued->starts, 0);
}

TEST(BatcherTest, NanFailsItsRequestAlone) {
  Rig rig(Fp16(4), 512);
  const auto poisoned = rig.Add({.prompt = {1, kPoisonToken, 2}, .max_new_tokens = 5});
  const auto healthy = rig.Add(MakeRequest(3, 5));
  rig.Drain();
  EXPECT_EQ(poisoned->error.code(), absl::StatusCode::kInternal);
  EXPECT_TRUE(poisoned->tokens.empty());
  EXPECT_EQ(healthy->tokens, healthy->expected);
  EXPECT_EQ(rig.batcher.load().used_pages, 0);
}

TEST(BatcherTest, RejectsAResultThatDoesNotMatchItsStep) {
  Rig rig(Fp16(4), 512);
  rig.Add(MakeRequest(3, 5));
  const uint64_t id = rig.batcher.PlanStep()->id;
  EXPECT_FALSE(rig.batcher.Apply({.id = id}).ok());
  EXPECT_FALSE(rig.batcher.Apply({.id = id + 1, .tokens = {{}}}).ok());
}

TEST(BatcherTest, PagesBehindAWindowAreReused) {
  for (Capacity capacity : {Fp16(20), Quantized(4, 19)}) {
    capacity.groups = {{.window = 100}};
    Rig rig(capacity, 64);
    const auto request = rig.Add(MakeRequest(10, 1200));
    int most_pages = 0;
    while (rig.Turn()) most_pages = std::max(most_pages, rig.batcher.load().used_pages);
    EXPECT_TRUE(request->tokens == request->expected);
    // 100 positions touch three pages. A quantized cache also holds the last one open.
    EXPECT_EQ(most_pages, capacity.seals_pages ? 4 : 3);
  }
}

TEST(BatcherTest, MasksKeepTwoStepsInFlightAndAFailedGuideEndsOnlyItsSequence) {
  Rig rig(Fp16(8), 100);
  const auto add = [&](int fails_after) {
    SequenceRequest request = MakeRequest(5, 10);
    const auto guide = std::make_shared<HashGuide>();
    guide->fails_after = fails_after;
    request.guide = guide;
    return std::pair(rig.Add(std::move(request)), std::weak_ptr(guide));
  };
  const auto [doomed, doomed_guide] = add(3);
  const auto [other, other_guide] = add(10);
  rig.Turn();
  EXPECT_EQ(rig.steps.size(), 2U);
  rig.Drain();
  EXPECT_EQ(doomed->error, absl::InternalError("No mask"));
  EXPECT_EQ(doomed->tokens.size(), 3U);
  EXPECT_EQ(other->tokens, other->expected);
  EXPECT_TRUE(doomed_guide.expired() && other_guide.expired());
  EXPECT_EQ(rig.batcher.load().used_pages, 0);
}

}  // namespace
}  // namespace nybble::scheduler
