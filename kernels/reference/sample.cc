#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>
#include <vector>

#include "kernels/ops/random_draw.h"
#include "kernels/reference/ops.h"

namespace nybble::reference {
namespace {

using Scores = std::vector<double>;  // One per token.

constexpr double kMasked = -std::numeric_limits<double>::infinity();
constexpr double kBanned = -2e30;  // Still above the tokens that are not allowed.

Scores LogSoftmax(Scores logits) {
  const double peak = std::ranges::max(logits);
  double total = 0;
  for (const double logit : logits) total += std::exp(logit - peak);
  for (double& logit : logits) logit = logit - peak - std::log(total);
  return logits;
}

// Token ids by descending merit.
std::vector<TokenId> Ranked(const Scores& merit) {
  std::vector<TokenId> ids(merit.size());
  std::iota(ids.begin(), ids.end(), 0);
  std::ranges::stable_sort(ids, std::greater(), [&](TokenId id) { return merit[id]; });
  return ids;
}

void MaskBelow(const Scores& merit, double cutoff, Scores& logits) {
  for (size_t id = 0; id < logits.size(); ++id) {
    if (merit[id] < cutoff) logits[id] = kMasked;
  }
}

// Keeps the tokens of most merit until their probability reaches `mass`.
void KeepMass(const Scores& merit, double mass, Scores& logits) {
  const Scores logprobs = LogSoftmax(logits);
  for (const TokenId id : Ranked(merit)) {
    mass -= std::exp(logprobs[id]);
    if (mass <= 0) return MaskBelow(merit, merit[id], logits);
  }
}

double Entropy(const Scores& logits) {
  double entropy = 0;
  for (const double logprob : LogSoftmax(logits)) {
    if (logprob != kMasked) entropy -= std::exp(logprob) * logprob;
  }
  return entropy;
}

// Keeps the tokens that have at least `probability`, and the likeliest in any case.
void KeepLikely(double probability, Scores& logits) {
  const Scores logprobs = LogSoftmax(logits);
  MaskBelow(logprobs, std::min(std::log(probability), std::ranges::max(logprobs)), logits);
}

void KeepTypical(double mass, Scores& logits) {
  const double entropy = Entropy(logits);
  Scores merit = LogSoftmax(logits);
  for (double& logprob : merit) logprob = -std::abs(-logprob - entropy);
  KeepMass(merit, mass, logits);
}

// Whether the last token of `run` would complete it, coming after `history`.
bool Completes(std::span<const TokenId> run, std::span<const TokenId> history, int prompt_length) {
  const std::span<const TokenId> prefix = run.first(run.size() - 1);
  if (run.front() == kOutputStart)
    return std::ranges::equal(prefix.subspan(1), history.subspan(prompt_length));
  return prefix.size() <= history.size() && std::ranges::equal(prefix, history.last(prefix.size()));
}

void BiasSequences(const SlotSampling& slot, std::span<const TokenBias> entries,
                   std::span<const TokenId> history, Scores& logits) {
  std::vector<TokenId> run;
  for (const auto [id, bias] : entries) {
    if (id != kNoToken) {
      run.push_back(id);
      continue;
    }
    if (Completes(run, history, slot.prompt_length)) logits[run.back()] += bias;
    run.clear();
  }
}

void Penalize(const SlotSampling& slot, std::span<const TokenId> history, Scores& logits) {
  const std::span<const TokenId> output = history.subspan(slot.prompt_length);
  for (TokenId id = 0; id < std::ssize(logits); ++id) {
    if (std::ranges::count(history.first(slot.prompt_length), id) > 0)
      logits[id] *= logits[id] > 0 ? slot.knobs.prompt_boost : 1.0 / slot.knobs.prompt_boost;
    if (std::ranges::count(history, id) > 0) {
      logits[id] *=
          logits[id] > 0 ? 1.0 / slot.knobs.repetition_penalty : slot.knobs.repetition_penalty;
    }
    if (const auto count = std::ranges::count(output, id); count > 0) {
      logits[id] -= slot.knobs.frequency_penalty * count + slot.knobs.presence_penalty;
    }
  }
}

void Ban(const SlotSampling& slot, std::span<const TokenId> banned,
         std::span<const TokenId> history, Scores& logits) {
  const auto ban_completion = [&](std::span<const TokenId> run) {
    if (Completes(run, history, slot.prompt_length))
      logits[run.back()] = std::min(logits[run.back()], kBanned);
  };
  for (int i = 0;
       std::ssize(history) - slot.prompt_length < slot.min_new_tokens && i < slot.stop_count; ++i) {
    ban_completion({&slot.stop_token_ids[i], 1});
  }
  while (!banned.empty()) {
    const size_t size = std::ranges::find(banned, kNoToken) - banned.begin();
    ban_completion(banned.first(size));
    banned = banned.subspan(size + 1);
  }
  const auto ban_ngrams = [&](std::span<const TokenId> text, size_t size) {
    for (size_t start = 0; size > 0 && start + size <= text.size(); ++start)
      ban_completion(text.subspan(start, size));
  };
  ban_ngrams(history, slot.knobs.no_repeat_ngram_size);
  ban_ngrams(history.first(slot.prompt_length), slot.knobs.no_prompt_ngram_size);
}

TokenId Choose(Scores logits, const SampleOp& op, int row, std::span<const TokenId> history) {
  const int slot_index = op.scored.data[row].token.slot;
  const SlotSampling& slot = op.slots.data[slot_index];
  BiasSequences(slot,
                std::span(op.biases.Row(slot_index) + slot.bias_count, slot.sequence_bias_count),
                history, logits);
  Penalize(slot, history, logits);
  Scores biased = slot.only_biased != 0 ? Scores(logits.size(), kMasked) : logits;
  for (const auto [id, bias] : std::span(op.biases.Row(slot_index), slot.bias_count))
    biased[id] = logits[id] + bias;
  logits = biased;
  Ban(slot, std::span(op.banned.Row(slot_index), slot.banned_count), history, logits);
  for (TokenId id = 0; op.MaskOf(row) != nullptr && id < std::ssize(logits); ++id) {
    if (!IsAllowed(op.MaskOf(row), id)) logits[id] = kMasked;
  }
  if (slot.knobs.temperature == 0 || std::ranges::max(logits) == kMasked) return Ranked(logits)[0];

  for (double& logit : logits) logit /= slot.knobs.temperature;
  if (slot.knobs.top_k > 0 && slot.knobs.top_k < std::ssize(logits)) {
    MaskBelow(logits, logits[Ranked(logits)[slot.knobs.top_k - 1]], logits);
  }
  if (slot.knobs.top_p < 1) KeepMass(logits, slot.knobs.top_p, logits);
  if (slot.knobs.min_p > 0)
    MaskBelow(logits, std::ranges::max(logits) + std::log(slot.knobs.min_p), logits);
  if (slot.knobs.typical_p < 1) KeepTypical(slot.knobs.typical_p, logits);
  if (slot.knobs.epsilon_cutoff > 0) KeepLikely(slot.knobs.epsilon_cutoff, logits);
  if (const double eta = slot.knobs.eta_cutoff; eta > 0)
    KeepLikely(std::min(eta, std::sqrt(eta) * std::exp(-Entropy(logits))), logits);

  double draw = RandomDraw(slot.seed, slot.choice_index, static_cast<int32_t>(history.size()));
  const Scores logprobs = LogSoftmax(logits);
  for (TokenId id = 0; id < std::ssize(logits); ++id) {
    draw -= std::exp(logprobs[id]);
    if (draw < 0) return id;
  }
  return Ranked(logits)[0];
}

}  // namespace

void Run(const SampleOp& op) {
  for (int row = 0; row < op.logits.rows; ++row) {
    const ScoredRow& scored = op.scored.data[row];
    const SlotSampling& slot = op.slots.data[scored.token.slot];
    const TokenId* history = op.history.Row(scored.token.slot);
    const size_t length = scored.token.position + 1;
    const Scores logits(op.logits.FloatRow(row), op.logits.FloatRow(row) + op.logits.cols);
    const Scores logprobs = LogSoftmax(logits);

    TokenId& id = op.ids.data[row];
    RowScore& score = op.scores.data[row];
    if (std::isnan(logprobs[0])) {
      id = 0;
      score = {.logprob = std::numeric_limits<float>::quiet_NaN()};
      continue;
    }
    id = scored.samples != 0 ? Choose(logits, op, row, {history, length}) : history[length];
    score.logprob = logprobs[id];
    const std::vector<TokenId> ranked = Ranked(logits);
    for (int rank = 0; rank < slot.top_n; ++rank) {
      score.top[rank] = {ranked[rank], static_cast<float>(logprobs[ranked[rank]])};
    }
  }
}

}  // namespace nybble::reference
