#include <algorithm>
#include <cmath>
#include <set>

#include "tests/kernels/harness.h"

namespace nybble {
namespace {

NYBBLE_KERNEL_SUITE(SampleTest);

struct Samples {
  std::vector<TokenId> ids;
  std::vector<RowScore> scores;
};

// Samples after `history` once per seed. `logits` has one row for all seeds, or one for each.
Samples Sample(TestDevice& device, kernel_checks::Values logits, int vocab_size,
               SlotSampling sampling, int seeds, const std::vector<TokenId>& history = {0},
               const std::vector<TokenBias>& biases = {{}},
               const std::vector<TokenId>& banned = {kNoToken}, const TokenMask& mask = {}) {
  if (sampling.prompt_length == 0) sampling.prompt_length = static_cast<int>(history.size());
  std::vector<SlotSampling> slots;
  std::vector<ScoredRow> scored;
  const kernel_checks::Values first_row(logits.begin(), logits.begin() + vocab_size);
  for (int seed = 0; seed < seeds; ++seed) {
    sampling.seed = seed;
    slots.push_back(sampling);
    scored.push_back({seed, {seed, static_cast<int>(history.size()) - 1}, 1});
    if (std::ssize(logits) == seed * vocab_size) {
      logits.insert(logits.end(), first_row.begin(), first_row.end());
    }
  }
  Allocations& memory = device.memory();
  SampleOp op{.scored = memory.NewCopy(scored),
              .logits = device.NewTensor(logits, vocab_size),
              .slots = memory.NewCopy(slots),
              .biases = {memory.NewCopy(biases).data, 0},
              .banned = {memory.NewCopy(banned).data, 0},
              .history = {memory.NewCopy(history).data, 0},
              .ids = memory.NewSpan<TokenId>(seeds),
              .scores = memory.NewSpan<RowScore>(seeds)};
  if (!mask.empty()) {  // The first row and the last have none.
    std::vector<int32_t> mask_of_row(seeds - 1, 0);
    mask_of_row.front() = kNoMask;
    op.mask_of_row = memory.NewCopy(mask_of_row);
    op.masks = {memory.NewCopy(mask).data, mask.size()};
  }
  device.backend().Run(op);
  return {device.Read(op.ids), device.Read(op.scores)};
}

// The probabilities are 0.1, 0.4, 0.05, 0.3 and 0.15.
const kernel_checks::Values kLogits = {std::log(2.0F), std::log(8.0F), 0, std::log(6.0F),
                                       std::log(3.0F)};

std::set<TokenId> Reachable(TestDevice& device, const SlotSampling& sampling,
                            const std::vector<TokenId>& history = {0}) {
  const std::vector<TokenId> ids = Sample(device, kLogits, 5, sampling, 300, history).ids;
  return {ids.begin(), ids.end()};
}

using Ids = std::set<TokenId>;

TEST_P(SampleTest, MatchesTheReference) {
  const std::vector<TokenId> history = {5, 1, 5, 9, 9, 9, 16, 1};
  const SlotSampling settings[] = {
      {.top_n = 17},
      {.knobs = {.temperature = 1}},
      {.knobs = {.temperature = 0.7, .top_k = 40}},
      {.knobs = {.temperature = 1.5, .top_p = 0.9}},
      {.knobs = {.temperature = 1, .typical_p = 0.5}},
      {.knobs = {.temperature = 1.8, .top_p = 0.99, .min_p = 0.1, .typical_p = 0.8}},
      {.knobs = {.temperature = 1.5, .top_k = 200, .epsilon_cutoff = 0.02}},
      {.knobs = {.temperature = 2, .typical_p = 0.9, .eta_cutoff = 0.1}},
      {.knobs = {.temperature = 2, .prompt_boost = 3, .no_prompt_ngram_size = 2},
       .prompt_length = 3},
      {.knobs = {.temperature = 3, .no_repeat_ngram_size = 2}},
      {.knobs = {.temperature = 0.8, .top_k = 300, .top_p = 0.95, .typical_p = 0.9},
       .choice_index = 2},
      {.knobs = {.temperature = 1, .top_k = 1'000'000}},
      {.knobs = {.temperature = 1,
                 .repetition_penalty = 0.2,
                 .frequency_penalty = -1.5,
                 .presence_penalty = -2},
       .prompt_length = 3},
      {.knobs = {.temperature = 1},
       .prompt_length = 3,
       .min_new_tokens = 6,
       .stop_count = 2,
       .stop_token_ids = {3, 16}}};
  for (const int vocab_size : {17, 97, 1031}) {
    const kernel_checks::Values logits =
        kernel_checks::RandomValues(40 * vocab_size, vocab_size, 3);
    for (const SlotSampling& sampling : settings) {
      TestDevice reference = Reference();
      TestDevice tuned = Tuned();
      const Samples expected = Sample(reference, logits, vocab_size, sampling, 40, history);
      const Samples actual = Sample(tuned, logits, vocab_size, sampling, 40, history);
      ASSERT_EQ(actual.ids, expected.ids) << "setting " << &sampling - settings;
      for (size_t row = 0; row < actual.ids.size(); ++row) {
        EXPECT_NEAR(actual.scores[row].logprob, expected.scores[row].logprob, 1e-5);
        for (int rank = 0; rank < sampling.top_n; ++rank) {
          EXPECT_EQ(actual.scores[row].top[rank].id, expected.scores[row].top[rank].id);
          EXPECT_NEAR(actual.scores[row].top[rank].logprob, expected.scores[row].top[rank].logprob,
                      1e-5);
        }
      }
    }
  }
}

TEST_P(SampleTest, MatchesTheReferenceOnALargeVocabulary) {
  constexpr int kVocabSize = 50'257;
  const kernel_checks::Values logits = kernel_checks::RandomValues(2 * kVocabSize, 1, 4);
  const SlotSampling sampling{.knobs = {.temperature = 0.9,
                                        .top_k = 5000,
                                        .top_p = 0.9,
                                        .typical_p = 0.95,
                                        .repetition_penalty = 2}};
  TestDevice reference = Reference();
  TestDevice tuned = Tuned();
  EXPECT_EQ(Sample(tuned, logits, kVocabSize, sampling, 2).ids,
            Sample(reference, logits, kVocabSize, sampling, 2).ids);
}

TEST_P(SampleTest, FrequenciesFollowTheProbabilities) {
  constexpr int kDraws = 10000;
  TestDevice tuned = Tuned();
  // Temperature 1/2 squares the odds 2 : 8 : 1 : 6 : 3.
  const Samples samples = Sample(tuned, kLogits, 5, {.knobs = {.temperature = 0.5}}, kDraws);
  for (TokenId id = 0; const double odds : {4, 64, 1, 36, 9}) {
    const double p = odds / 114;
    EXPECT_NEAR(std::ranges::count(samples.ids, id++), kDraws * p,
                4 * std::sqrt(kDraws * p * (1 - p)));
  }
}

TEST_P(SampleTest, FiltersKeepTheTokensTheyShould) {
  TestDevice tuned = Tuned();
  EXPECT_EQ(Reachable(tuned, {}), Ids({1}));
  EXPECT_EQ(Reachable(tuned, {.knobs = {.temperature = 1}}), Ids({0, 1, 2, 3, 4}));
  EXPECT_EQ(Reachable(tuned, {.knobs = {.temperature = 1, .top_k = 3}}), Ids({1, 3, 4}));
  EXPECT_EQ(Reachable(tuned, {.knobs = {.temperature = 1, .top_p = 0.69}}), Ids({1, 3}));
  EXPECT_EQ(Reachable(tuned, {.knobs = {.temperature = 1, .top_p = 0.71}}), Ids({1, 3, 4}));
  // Top-p sees what top-k left: 0.4 of 0.7 is above 0.55.
  EXPECT_EQ(Reachable(tuned, {.knobs = {.temperature = 1, .top_k = 2, .top_p = 0.55}}), Ids({1}));
  // Min-p compares with the best, 0.4, after the temperature: at 2, id 0 has half of its odds.
  EXPECT_EQ(Reachable(tuned, {.knobs = {.temperature = 1, .min_p = 0.3}}), Ids({1, 3, 4}));
  EXPECT_EQ(Reachable(tuned, {.knobs = {.temperature = 2, .min_p = 0.49}}), Ids({0, 1, 3, 4}));
  EXPECT_EQ(Reachable(tuned, {.knobs = {.temperature = 1.8, .min_p = 1}}), Ids({1}));
  // The entropy is 1.39 nats. The surprisals nearest it are 1.20 (id 3), 0.92 (1) and 1.90 (4).
  EXPECT_EQ(Reachable(tuned, {.knobs = {.temperature = 1, .typical_p = 0.2}}), Ids({3}));
  EXPECT_EQ(Reachable(tuned, {.knobs = {.temperature = 1, .typical_p = 0.6}}), Ids({1, 3}));
}

// The expected sets are those of transformers' EpsilonLogitsWarper and EtaLogitsWarper.
TEST_P(SampleTest, CutoffsKeepTheTokensTheyShould) {
  TestDevice tuned = Tuned();
  const auto keeps = [&](SamplingKnobs knobs) { return Reachable(tuned, {.knobs = knobs}); };
  EXPECT_EQ(keeps({.temperature = 1, .epsilon_cutoff = 0.12}), Ids({1, 3, 4}));
  EXPECT_EQ(keeps({.temperature = 2, .epsilon_cutoff = 0.12}), Ids({0, 1, 3, 4}));
  EXPECT_EQ(keeps({.temperature = 1, .top_k = 3, .epsilon_cutoff = 0.17}), Ids({1, 3, 4}));
  EXPECT_EQ(keeps({.temperature = 1, .epsilon_cutoff = 0.9}), Ids({1}));
  // Typical-p leaves ids 3 and 4 here, so the best one left is not the best of all.
  EXPECT_EQ(keeps({.temperature = 2, .typical_p = 0.3, .epsilon_cutoff = 0.9}), Ids({3}));
  // exp(-entropy) is 0.248, so these cut at 0.093, at 0.157, and at 0.045 itself.
  EXPECT_EQ(keeps({.temperature = 1, .eta_cutoff = 0.14}), Ids({0, 1, 3, 4}));
  EXPECT_EQ(keeps({.temperature = 1, .eta_cutoff = 0.4}), Ids({1, 3}));
  EXPECT_EQ(keeps({.temperature = 1, .eta_cutoff = 0.045}), Ids({0, 1, 2, 3, 4}));
  EXPECT_EQ(keeps({.temperature = 2, .eta_cutoff = 0.4}), Ids({0, 1, 3, 4}));
}

TEST_P(SampleTest, ThePromptAloneIsBoostedOrKeptFromRepeating) {
  TestDevice tuned = Tuned();
  // The logits of ids 1, 3 and 4 are 2.08, 1.79 and 1.10.
  const SlotSampling boost{.knobs = {.prompt_boost = 1.5}, .prompt_length = 2};
  EXPECT_EQ(Reachable(tuned, boost, {0, 3}), Ids({3}));
  EXPECT_EQ(Reachable(tuned, boost, {4, 4, 3}), Ids({1})) << "once for each id, and not the output";
  const SlotSampling pairs{.knobs = {.temperature = 1, .no_prompt_ngram_size = 2},
                           .prompt_length = 3};
  EXPECT_EQ(Reachable(tuned, pairs, {0, 1, 0, 3, 0}), Ids({0, 2, 3, 4}));
}

TEST_P(SampleTest, SequenceBiasesAddUpAndComeBeforeThePenalties) {
  TestDevice tuned = Tuned();
  // A logit bias, and then the runs (2), (0 2), (4 0 2) and (4) at the start of the output.
  const std::vector<TokenBias> biases = {{0, -9},         {2}, {kNoToken, 1}, {0}, {2},
                                         {kNoToken, 0.6}, {4}, {0},           {2}, {kNoToken, 0.6},
                                         {kOutputStart},  {4}, {kNoToken, 3}};
  const auto after = [&](const std::vector<TokenId>& history, float penalty = 1) {
    const SlotSampling sampling{.knobs = {.repetition_penalty = penalty},
                                .prompt_length = 1,
                                .bias_count = 1,
                                .sequence_bias_count = 12};
    return Sample(tuned, kLogits, 5, sampling, 1, history, biases).ids[0];
  };
  // The logit of id 2 is 0, and the best, of id 1, is 2.08.
  EXPECT_EQ(after({0}), 4);
  EXPECT_EQ(after({3, 0}), 1);
  EXPECT_EQ(after({2, 4, 0}), 2);
  EXPECT_EQ(after({2, 4, 0}, /*penalty=*/1.1), 1);
}

TEST_P(SampleTest, ABanCanHoldOnlyWhereTheOutputStarts) {
  TestDevice tuned = Tuned();
  const std::vector<TokenId> banned = {kOutputStart, 1, kNoToken, kOutputStart, 2, 1, kNoToken};
  const auto after = [&](const std::vector<TokenId>& history) {
    const SlotSampling sampling{.prompt_length = 2, .banned_count = 7};
    return Sample(tuned, kLogits, 5, sampling, 1, history, {{}}, banned).ids[0];
  };
  EXPECT_EQ(after({0, 0}), 3);
  EXPECT_EQ(after({0, 0, 2}), 3);
  EXPECT_EQ(after({0, 0, 0}), 1);
  EXPECT_EQ(after({0, 0, 2, 2}), 1);
}

TEST_P(SampleTest, PenaltiesAndTheStopMask) {
  TestDevice tuned = Tuned();
  // The best logit, of id 1, is 2.08, and the second, of id 3, is 1.79.
  EXPECT_EQ(Reachable(tuned, {.knobs = {.repetition_penalty = 1.1}}, {1, 1}), Ids({1}));
  EXPECT_EQ(Reachable(tuned, {.knobs = {.repetition_penalty = 1.2}}, {1}), Ids({3}));
  EXPECT_EQ(Reachable(tuned, {.knobs = {.presence_penalty = 2}}, {1}), Ids({1}))
      << "the prompt is exempt";
  EXPECT_EQ(Reachable(tuned, {.knobs = {.presence_penalty = 0.2}, .prompt_length = 1}, {0, 1, 1}),
            Ids({1}));
  EXPECT_EQ(Reachable(tuned, {.knobs = {.frequency_penalty = 0.2}, .prompt_length = 1}, {0, 1, 1}),
            Ids({3}));
  const SlotSampling two_tokens{
      .prompt_length = 1, .min_new_tokens = 2, .stop_count = 1, .stop_token_ids = {1}};
  EXPECT_EQ(Reachable(tuned, two_tokens, {0, 0}), Ids({3}));
  EXPECT_EQ(Reachable(tuned, two_tokens, {0, 0, 0}), Ids({1}));
}

TEST_P(SampleTest, BiasesMoveTheChoiceButNotTheLogProbability) {
  TestDevice tuned = Tuned();
  const auto biased = [&](SlotSampling sampling, const std::vector<TokenBias>& biases) {
    sampling.bias_count = static_cast<int32_t>(biases.size());
    return Sample(tuned, kLogits, 5, sampling, 1, {0}, biases);
  };
  // The logit of id 2 is 2.08 below the best, of id 1.
  EXPECT_EQ(biased({}, {{2, 2.0}}).ids[0], 1);
  EXPECT_EQ(biased({}, {{2, 2.1}}).ids[0], 2);
  EXPECT_EQ(biased({}, {{1, -100}, {3, -100}}).ids[0], 4);
  EXPECT_NEAR(biased({.knobs = {.temperature = 1}}, {{2, 100}}).scores[0].logprob, std::log(0.05),
              1e-6);
  const SlotSampling masks_two{.min_new_tokens = 1, .stop_count = 1, .stop_token_ids = {2}};
  EXPECT_EQ(biased(masks_two, {{2, 100}}).ids[0], 1);
}

TEST_P(SampleTest, ABannedRunLosesItsLastTokenOnlyAfterTheOthers) {
  TestDevice tuned = Tuned();
  const std::vector<TokenId> banned = {2, 4, 1, kNoToken, 4, 3, kNoToken, 0, kNoToken};
  const auto after = [&](const std::vector<TokenId>& history) {
    const auto ids = Sample(tuned, kLogits, 5, {.knobs = {.temperature = 1}, .banned_count = 9},
                            300, history, {{}}, banned)
                         .ids;
    return Ids(ids.begin(), ids.end());
  };
  EXPECT_EQ(after({2}), Ids({1, 2, 3, 4}));
  EXPECT_EQ(after({4}), Ids({1, 2, 4}));
  EXPECT_EQ(after({1, 2, 4}), Ids({2, 4}));
}

TEST_P(SampleTest, NoNgramRepeats) {
  TestDevice tuned = Tuned();
  const auto after = [&](int size, const std::vector<TokenId>& history) {
    return Reachable(tuned, {.knobs = {.temperature = 1, .no_repeat_ngram_size = size}}, history);
  };
  EXPECT_EQ(after(1, {0, 1, 0}), Ids({2, 3, 4}));
  EXPECT_EQ(after(2, {0, 1, 2, 0, 3, 2, 0}), Ids({0, 2, 4}));
  EXPECT_EQ(after(3, {0, 1, 2, 0, 3, 2, 0}), Ids({0, 1, 2, 4}));
  EXPECT_EQ(after(3, {1, 1}), Ids({0, 1, 2, 3, 4}));
}

TEST_P(SampleTest, OnlyAllowedTokensAreChosenEvenIfAllOfThemAreBanned) {
  TestDevice tuned = Tuned();
  const auto reachable = [&](int ngram_size, const std::vector<TokenId>& history) {
    const SlotSampling sampling{.knobs = {.temperature = 1, .no_repeat_ngram_size = ngram_size},
                                .bias_count = 2,
                                .only_biased = 1};
    const auto ids = Sample(tuned, kLogits, 5, sampling, 100, history, {{2, 0}, {4, 0}}).ids;
    return Ids(ids.begin(), ids.end());
  };
  EXPECT_EQ(reachable(0, {0}), Ids({2, 4}));
  EXPECT_EQ(reachable(1, {4}), Ids({2}));
  EXPECT_EQ(reachable(1, {2, 4}), Ids({2, 4}));
}

TEST_P(SampleTest, AMaskComesBeforeTheFiltersAndOutranksBans) {
  TestDevice tuned = Tuned();
  const TokenMask mask = {0xFFFFFFE0 | 0b10101};  // The bits past the vocabulary mean nothing.
  const auto reachable = [&](const SamplingKnobs& knobs, const std::vector<TokenId>& history) {
    const auto ids =
        Sample(tuned, kLogits, 5, {.knobs = knobs}, 100, history, {{}}, {kNoToken}, mask).ids;
    return Ids(ids.begin() + 1, ids.end() - 1);
  };
  EXPECT_EQ(reachable({.temperature = 1}, {0}), Ids({0, 2, 4}));
  EXPECT_EQ(reachable({.temperature = 1, .top_k = 2}, {0}), Ids({0, 4}));
  EXPECT_EQ(reachable({.temperature = 1, .no_repeat_ngram_size = 1}, {4}), Ids({0, 2}));
  EXPECT_EQ(reachable({.temperature = 1, .no_repeat_ngram_size = 1}, {0, 2, 4}), Ids({0, 2, 4}));

  const Samples greedy = Sample(tuned, kLogits, 5, {.top_n = 1}, 3, {0}, {{}}, {kNoToken}, mask);
  EXPECT_EQ(greedy.ids, std::vector<TokenId>({1, 4, 1}));
  EXPECT_NEAR(greedy.scores[1].logprob, std::log(0.15), 1e-6);
  EXPECT_EQ(greedy.scores[1].top[0].id, 1);
}

TEST_P(SampleTest, MasksMatchTheReference) {
  constexpr int kVocabSize = 1031;
  const kernel_checks::Values logits = kernel_checks::RandomValues(20 * kVocabSize, 2, 3);
  TokenMask mask(MaskWords(kVocabSize));
  for (uint32_t word = 0; word < mask.size(); ++word)
    mask[word] = word % 4 == 1 ? 0 : word % 4 == 2 ? ~0U : (word + 1) * 0x9E3779B9;
  for (const SamplingKnobs& knobs :
       {SamplingKnobs(), SamplingKnobs{.temperature = 1.5, .top_p = 0.9},
        SamplingKnobs{.temperature = 2, .typical_p = 0.8, .repetition_penalty = 0.5}}) {
    const auto ids_on = [&](TestDevice device) {
      return Sample(device, logits, kVocabSize, {knobs}, 20, {5, 40}, {{}}, {kNoToken}, mask).ids;
    };
    EXPECT_EQ(ids_on(Tuned()), ids_on(Reference()));
  }
}

TEST_P(SampleTest, ExtremeSettingsStillGiveAToken) {
  TestDevice tuned = Tuned();
  for (const float tiny : {1e-4F, 1e-30F, 1e-45F}) {
    EXPECT_EQ(Reachable(tuned, {.knobs = {.temperature = tiny}}), Ids({1}));
    EXPECT_EQ(Reachable(tuned, {.knobs = {.temperature = 1, .top_p = tiny}}), Ids({1}));
    EXPECT_EQ(Reachable(tuned, {.knobs = {.temperature = tiny, .typical_p = tiny}}), Ids({1}));
    EXPECT_EQ(Reachable(tuned, {.knobs = {.temperature = 1, .repetition_penalty = tiny}}, {4}),
              Ids({4}));
  }
  EXPECT_EQ(Reachable(tuned, {.knobs = {.temperature = 3e38, .top_k = 2}}), Ids({1, 3}));
}

TEST_P(SampleTest, LogProbabilitiesIgnoreTheSamplingSettings) {
  TestDevice tuned = Tuned();
  const Samples samples =
      Sample(tuned, kLogits, 5,
             {.knobs = {.temperature = 0.01, .repetition_penalty = 9}, .top_n = 2}, 1, {1});
  EXPECT_EQ(samples.ids[0], 3);
  EXPECT_NEAR(samples.scores[0].logprob, std::log(0.3), 1e-6);
  EXPECT_EQ(samples.scores[0].top[0].id, 1);
  EXPECT_NEAR(samples.scores[0].top[0].logprob, std::log(0.4), 1e-6);
}

TEST_P(SampleTest, LogitsThatAreNotFiniteSpoilOnlyTheirRow) {
  TestDevice tuned = Tuned();
  const Samples samples = Sample(tuned, {1, NAN, 2, /**/ 1, 3, 2, /**/ INFINITY, 1, 2}, 3,
                                 {.knobs = {.temperature = 0.01, .top_p = 0.5}}, 3);
  EXPECT_EQ(samples.ids, std::vector<TokenId>({0, 1, 0}));
  EXPECT_TRUE(std::isnan(samples.scores[0].logprob));
  EXPECT_TRUE(std::isfinite(samples.scores[1].logprob));
  EXPECT_TRUE(std::isnan(samples.scores[2].logprob));
}

}  // namespace
}  // namespace nybble
