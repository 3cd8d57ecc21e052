// The check of sampling, at a model's vocabulary.
#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "kernels/check/kernel_checks.h"

namespace nybble::kernel_checks {
namespace {

// Only this many tokens have any probability. With thousands, some draw or cut-off would fall so
// near to a boundary between two that a correct kernel's rounding could move it across.
constexpr int kLikelyTokens = 32;

constexpr int kTopTokens = 3;

// The chosen id, its log-probability, and those of the best few, for each setting in turn.
Values Sample(Workbench& device, int vocab_size) {
  const int likely = std::min(kLikelyTokens, vocab_size);
  const auto id_of = [&](int index) {
    return static_cast<TokenId>((index % likely + int64_t{1}) * vocab_size / likely - 1);
  };
  const std::vector<TokenId> history = {id_of(9), id_of(18), id_of(18), id_of(27), id_of(4)};
  const int position = static_cast<int>(history.size()) - 2;
  std::vector<SlotSampling> slots = {
      {},  // This first row only scores the next token of the history.
      {},  // This and the next two have masks.
      {.knobs = {.temperature = 1, .top_k = 5}},
      {.knobs = {.no_repeat_ngram_size = 1}},
      {},
      {.knobs = {.temperature = 1}},
      {.knobs = {.temperature = 0.7, .top_k = 5}},
      {.knobs = {.temperature = 1.2, .top_p = 0.8}},
      {.knobs = {.temperature = 1, .typical_p = 0.5}},
      {.knobs = {.temperature = 1, .min_p = 0.6}},
      {.knobs = {.temperature = 1, .epsilon_cutoff = 0.07}},
      {.knobs = {.temperature = 1, .eta_cutoff = 0.8}},
      {.knobs = {.prompt_boost = 0.5}},
      {.knobs = {.no_prompt_ngram_size = 1}},
      {.knobs = {.repetition_penalty = 1.5}, .bias_count = 1, .sequence_bias_count = 5},
      {.bias_count = 1, .only_biased = 1},
      {.knobs = {.no_repeat_ngram_size = 1}, .banned_count = 3},
      {.knobs = {.repetition_penalty = 1.5, .frequency_penalty = 0.3, .presence_penalty = 0.2},
       .min_new_tokens = 9,
       .stop_count = 1,
       .stop_token_ids = {id_of(4)},
       .bias_count = 1}};
  const int rows = static_cast<int>(slots.size());

  Values row_logits = RandomValues(vocab_size, 1);
  for (float& logit : row_logits) logit -= 60;
  for (int index = 0; index < likely; ++index) {
    row_logits[id_of(index)] = 0.11F * static_cast<float>(index * 7 % kLikelyTokens);
  }
  const Tensor logits = device.NewTensor(rows, vocab_size);
  std::vector<ScoredRow> scored;
  for (int row = 0; row < rows; ++row) {
    device.WriteRow(logits, row, row_logits);
    slots[row].seed = row;
    slots[row].prompt_length = 1;
    slots[row].top_n = std::min(kTopTokens, likely);
    scored.push_back({row, {row, position}, row == 0 ? 0 : 1});
  }
  // One logit bias, and then two sequence biases that win only together.
  const std::vector<TokenBias> biases = {{id_of(1), 2.5}, {id_of(2)}, {kNoToken, 1.5},
                                         {id_of(27)},     {id_of(2)}, {kNoToken, 1.5}};
  // The first allows every third likely token, and the second only a banned one.
  const size_t words = MaskWords(vocab_size);
  std::vector<uint32_t> masks(2 * words);
  for (int index = 1; index < likely + 1; index += 3) SetAllowed(masks, id_of(index), true);
  SetAllowed(std::span(masks).subspan(words), id_of(18), true);
  Allocations& memory = device.memory();
  const SampleOp op{.scored = memory.NewCopy(scored),
                    .logits = logits,
                    .slots = memory.NewCopy(slots),
                    .biases = {memory.NewCopy(biases).data, 0},
                    .banned = {memory.NewCopy<TokenId>({id_of(27), id_of(22), kNoToken}).data, 0},
                    .history = {memory.NewCopy(history).data, 0},
                    .ids = memory.NewCopy(std::vector<TokenId>(rows, -1)),
                    .scores = memory.NewSpan<RowScore>(rows),
                    .mask_of_row = memory.NewCopy<int32_t>({kNoMask, 0, 0, 1}),
                    .masks = {memory.NewCopy(masks).data, words}};
  device.Run(op);

  const std::vector<TokenId> ids = device.Read(op.ids);
  Values results(ids.begin(), ids.end());
  for (const RowScore& score : device.Read(op.scores)) {
    results.push_back(score.logprob);
    for (const TokenLogprob& top : std::span(score.top).first(slots.front().top_n)) {
      results.insert(results.end(), {static_cast<float>(top.id), top.logprob});
    }
  }
  return results;
}

}  // namespace

void AddSamplingChecks(const Workload& workload, std::vector<KernelCheck>& checks) {
  const int vocab_size = workload.limits.vocab_size;
  if (vocab_size == 0) return;
  checks.push_back(
      {{"sampling", "", absl::StrCat(vocab_size, " tokens")}, [vocab_size](Trial& trial) {
         trial.CompareOnBoth([&](Workbench& device) { return Sample(device, vocab_size); }, {1e-4});
       }});
}

}  // namespace nybble::kernel_checks
