#include "tests/shard/conversation.h"

#include <numeric>

#include "gtest/gtest.h"

namespace nybble {

Admission Prompt(int slot, int length) {
  Admission admission{slot, std::vector<TokenId>(length), length, {.top_n = 2}};
  std::iota(admission.tokens.begin(), admission.tokens.end(), 7 * slot + 1);
  return admission;
}

std::vector<ScoredToken> Converse(ShardGroup& group) {
  std::vector<ScoredToken> tokens =
      group
          .Run({{.admissions = {Prompt(2, 126), Prompt(0, 5), Prompt(1, 40)},
                 .sequences = {group.Rows(2, 0, 100, 0)}},
                {.sequences = {group.Rows(0, 0, 5, 1), group.Rows(2, 100, 26, 1),
                               group.Rows(1, 0, 40, 40)}}})
          .value();
  for (int round = 0; round < 3; ++round) {
    const std::vector<ScoredToken> more =
        group
            .Run({{.sequences = {group.Rows(0, 5 + round, 1, 1), group.Rows(1, 40 + round, 1, 1),
                                 group.Rows(2, 126 + 2 * round, 1, 1)}},
                  {.sequences = {group.Rows(2, 127 + 2 * round, 1, 1)}}})
            .value();
    tokens.insert(tokens.end(), more.begin(), more.end());
  }
  return tokens;
}

void ExpectClose(const std::vector<ScoredToken>& actual, const std::vector<ScoredToken>& expected,
                 float tolerance) {
  ASSERT_EQ(actual.size(), 42 + 3 * 4);
  ASSERT_EQ(expected.size(), actual.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    ASSERT_EQ(actual[i].id, expected[i].id)
        << i << ", where the best token leads by "
        << expected[i].top[0].logprob - expected[i].top[1].logprob;
    EXPECT_NEAR(actual[i].logprob, expected[i].logprob, tolerance) << i;
    EXPECT_EQ(actual[i].top.size(), 2);
  }
}

}  // namespace nybble
