#include "router/scheduler/model_drafter.h"

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "gtest/gtest.h"

namespace nybble::scheduler {
namespace {

constexpr TokenId kGuess = 7;
constexpr TokenId kOtherToken = 8;
constexpr int kPromptTokens = 500;

// Two decoding sequences, and a proposer that always guesses kGuess.
class Guessing {
 public:
  explicit Guessing(bool always = false)
      : drafter_(running_, {.count = 2, .tokens = 2048}, always) {
    StepsInFlight::Record plain_step;
    for (int i = 0; i < 2; ++i) {
      running_.push_back(
          std::make_shared<Sequence>(Sequence{.arrival = static_cast<uint64_t>(i),
                                              .tokens = std::vector(kPromptTokens, kOtherToken),
                                              .rows = RowCursors(kPromptTokens - 1)}));
      plain_step.plan.entries.push_back({.sequence = running_.back()});
      plain_step.scored_rows.push_back(1);
    }
    for (int i = 0; i < 3; ++i) drafter_.Learn(plain_step, {}, /*seconds=*/1);
  }

  // Adds a token to a sequence. Returns the proposal before it, which takes `seconds`.
  std::optional<Proposal> Step(int index, TokenId token, double seconds = 0) {
    Sequence& sequence = *running_[index];
    std::optional<Proposal> proposal;
    if (drafter_.IsOnFor(sequence)) proposal = drafter_.Propose(sequence, /*limit=*/4);
    if (proposal) {
      StepsInFlight::Record step;
      step.plan.proposals = {*proposal};
      drafter_.Learn(step, {.guesses = {{{.id = kGuess, .logprob = -1}}}}, seconds);
    }
    sequence.tokens.push_back(token);
    return proposal;
  }

  // As when drafts from the text run, which need no proposal.
  void Skip(int index, int tokens) {
    running_[index]->tokens.resize(running_[index]->length() + tokens, kOtherToken);
  }

  int CountProposals(int index, TokenId token, int steps) {
    int count = 0;
    for (int step = 0; step < steps; ++step) count += Step(index, token).has_value() ? 1 : 0;
    return count;
  }

 private:
  std::deque<SequencePtr> running_;
  ModelDrafter drafter_;
};

int TokensOf(const std::optional<Proposal>& proposal) {
  return proposal ? static_cast<int>(proposal->tokens.size()) : 0;
}

TEST(ModelDrafterTest, ASequenceWhoseGuessesMissRestsAlone) {
  Guessing guessing;
  EXPECT_EQ(guessing.CountProposals(0, kOtherToken, 12), 12);
  EXPECT_EQ(guessing.CountProposals(0, kOtherToken, 100), 0);
  EXPECT_EQ(guessing.CountProposals(1, kGuess, 100), 100);
  EXPECT_EQ(guessing.CountProposals(0, kOtherToken, 156), 0);
  // Its first token, and half of the 96 that two sequences on trial share.
  EXPECT_EQ(TokensOf(guessing.Step(0, kGuess)), 1 + 48);
  EXPECT_EQ(guessing.CountProposals(0, kGuess, 100), 100);
  guessing.Skip(0, 1500);
  EXPECT_EQ(TokensOf(guessing.Step(0, kGuess)), 1 + 1024) << "its trial is over";
}

TEST(ModelDrafterTest, OneRightGuessInTwelveIsEnoughToGoOn) {
  Guessing guessing;
  for (int round = 0; round < 5; ++round) {
    EXPECT_EQ(guessing.CountProposals(0, kOtherToken, 11), 11);
    EXPECT_EQ(guessing.CountProposals(0, kGuess, 1), 1);
  }
}

TEST(ModelDrafterTest, NoSequenceRestsWhenEveryGuessIsWanted) {
  EXPECT_EQ(Guessing(/*always=*/true).CountProposals(0, kOtherToken, 100), 100);
}

TEST(ModelDrafterTest, ANewSeatTakesFewTokensUntilALongStartIsRepaid) {
  Guessing guessing;
  EXPECT_EQ(TokensOf(guessing.Step(0, kGuess, /*seconds=*/10)), kPromptTokens);
  EXPECT_EQ(TokensOf(guessing.Step(1, kGuess)), 1 + 48);
}

}  // namespace
}  // namespace nybble::scheduler
