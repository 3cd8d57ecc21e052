// Scores rows of logits and chooses the next token.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <span>
#include <utility>

#include "kernels/cpu/candidates.h"
#include "kernels/cpu/kernels.h"
#include "kernels/ops/random_draw.h"
#include "kernels/ops/token_bans.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/sample.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace nybble::cpu::HWY_NAMESPACE {
namespace {

constexpr float kMasked = -std::numeric_limits<float>::infinity();

// One thread's scratch memory. Each array has an element per token, padded to whole vectors.
struct Workspace {
  static size_t Padded(int vocab_size) { return RoundUp(vocab_size, kTensorAlignment); }
  static size_t Bytes(int vocab_size) {
    return Padded(vocab_size) * (sizeof(float) + sizeof(int32_t) + 2 * sizeof(Candidate));
  }

  Workspace(std::byte* memory, int vocab_size)
      : logits(reinterpret_cast<float*>(memory)),
        counts(reinterpret_cast<int32_t*>(logits + Padded(vocab_size))),
        candidates(reinterpret_cast<Candidate*>(counts + Padded(vocab_size))),
        spare(candidates + Padded(vocab_size)) {}

  float* logits;
  int32_t* counts;
  Candidate* candidates;
  Candidate* spare;
};

// From here on, `logits` are padded to whole vectors with kMasked.

float Largest(std::span<const float> logits) {
  Floats largest = hn::Set(kF32, kMasked);
  for (size_t i = 0; i < logits.size(); i += kLanes) {
    largest = hn::Max(largest, hn::LoadU(kF32, &logits[i]));
  }
  return hn::ReduceMax(kF32, largest);
}

TokenId FirstEqual(std::span<const float> logits, float value) {
  for (size_t i = 0; i < logits.size(); i += kLanes) {
    const intptr_t lane =
        hn::FindFirstTrue(kF32, hn::Eq(hn::LoadU(kF32, &logits[i]), hn::Set(kF32, value)));
    if (lane >= 0) return static_cast<TokenId>(i + lane);
  }
  return 0;
}

// log(sum(exp(logit - largest))). NaN if any logit is NaN or the largest is infinite.
float LogSumExp(std::span<const float> logits, float largest) {
  Floats sum = hn::Zero(kF32);
  for (size_t i = 0; i < logits.size(); i += kLanes) {
    const Floats relative = hn::Sub(hn::LoadU(kF32, &logits[i]), hn::Set(kF32, largest));
    sum = hn::Add(sum, Exp2(hn::Mul(relative, hn::Set(kF32, std::numbers::log2e_v<float>))));
  }
  return std::log(hn::ReduceSum(kF32, sum));
}

// Fills `top` with ids and their logits, by insertion: after the first few, insertions are rare.
void FindTop(std::span<const float> logits, std::span<TokenLogprob> top) {
  std::ranges::fill(top, TokenLogprob{0, kMasked});
  for (size_t id = 0; id < logits.size() && !top.empty(); ++id) {
    if (logits[id] <= top.back().logprob) continue;
    size_t rank = top.size() - 1;
    for (; rank > 0 && top[rank - 1].logprob < logits[id]; --rank) top[rank] = top[rank - 1];
    top[rank] = {static_cast<TokenId>(id), logits[id]};
  }
}

void BiasSequences(const SequenceBiases& biases, float* logits) {
  for (int place = 0; place < biases.places(); ++place) {
    if (const auto [id, bias] = biases.At(place); id != kNoToken) logits[id] += bias;
  }
}

// `done` is scratch memory, with an element for each token.
void BoostPrompt(float boost, std::span<const TokenId> prompt, int32_t* done, float* logits) {
  for (const TokenId id : prompt) done[id] = 0;
  for (const TokenId id : prompt) {
    if (std::exchange(done[id], 1) == 0)
      logits[id] = logits[id] > 0 ? logits[id] * boost : logits[id] / boost;
  }
}

void Penalize(const SlotSampling& slot, std::span<const TokenId> history, int32_t* counts,
              float* logits) {
  if (slot.knobs.prompt_boost != 1)
    BoostPrompt(slot.knobs.prompt_boost, history.first(slot.prompt_length), counts, logits);
  constexpr int32_t kDone = -1;
  for (const TokenId id : history) counts[id] = 0;
  for (const TokenId id : history.subspan(slot.prompt_length)) ++counts[id];
  for (const TokenId id : history) {
    if (counts[id] == kDone) continue;
    float logit = logits[id];
    logit =
        logit > 0 ? logit / slot.knobs.repetition_penalty : logit * slot.knobs.repetition_penalty;
    if (counts[id] > 0)
      logit -= slot.knobs.frequency_penalty * counts[id] + slot.knobs.presence_penalty;
    logits[id] = std::clamp(logit, -kLargestLogit, kLargestLogit);
    counts[id] = kDone;
  }
}

// Lists the tokens whose probability is not negligible. The best always is among them.
Candidates ListCandidates(std::span<const float> logits, float largest, float temperature,
                          const Workspace& workspace) {
  const auto steepness = static_cast<float>(std::min(std::numbers::log2e / temperature, 1e30));
  size_t count = 0;
  for (size_t i = 0; i < logits.size(); i += kLanes) {
    const Floats relative = hn::Sub(hn::LoadU(kF32, &logits[i]), hn::Set(kF32, largest));
    alignas(64) float weights[kLanes];
    hn::Store(Exp2(hn::Mul(relative, hn::Set(kF32, steepness))), kF32, weights);
    for (int lane = 0; lane < kLanes; ++lane) {
      const auto id = static_cast<TokenId>(i + lane);
      workspace.candidates[count] = {id, largest - logits.data()[id], weights[lane]};
      count += weights[lane] > 0 ? 1 : 0;
    }
  }
  return {workspace.candidates, count, workspace.spare};
}

void AddBiases(std::span<const TokenBias> biases, bool only_biased, std::span<float> logits) {
  std::array<float, kMaxLogitBiases> biased;
  for (size_t i = 0; i < biases.size(); ++i) biased[i] = logits[biases[i].id] + biases[i].bias;
  if (only_biased) std::ranges::fill(logits, kMasked);
  for (size_t i = 0; i < biases.size(); ++i) logits[biases[i].id] = biased[i];
}

void Ban(const TokenBans& bans, float* logits) {
  for (int place = 0; place < bans.places(); ++place) {
    if (const TokenId id = bans.At(place); id != kNoToken)
      logits[id] = std::min(logits[id], kBannedLogit);
  }
}

// The last word's spare bits fall on the workspace's padding.
void ApplyMask(const uint32_t* mask, size_t count, float* logits) {
  static_assert(kTensorAlignment % kMaskWordBits == 0);
  for (size_t first = 0; first < count; first += kMaskWordBits) {
    const uint32_t word = mask[first / kMaskWordBits];
    if (word == 0) {
      std::fill_n(logits + first, kMaskWordBits, kMasked);
      continue;
    }
    for (uint32_t barred = ~word; barred != 0; barred &= barred - 1)
      logits[first + std::countr_zero(barred)] = kMasked;
  }
}

TokenId Choose(std::span<const float> logits, float largest, const SampleOp& op, int row,
               std::span<const TokenId> history, const Workspace& workspace) {
  const int slot_index = op.scored.data[row].token.slot;
  const uint32_t* mask = op.MaskOf(row);
  const SlotSampling& slot = op.slots.data[slot_index];
  const auto position = static_cast<int32_t>(history.size());
  if (slot.AdjustsLogits(position) || mask != nullptr) {
    std::copy_n(logits.data(), RoundUp(logits.size(), kLanes), workspace.logits);
    const TokenHistory tokens{history.data(), position, slot.prompt_length};
    BiasSequences({slot, op.biases.Row(slot_index), tokens}, workspace.logits);
    if (slot.knobs.HasPenalties()) Penalize(slot, history, workspace.counts, workspace.logits);
    AddBiases(std::span(op.biases.Row(slot_index), slot.bias_count), slot.only_biased != 0,
              {workspace.logits, logits.size()});
    Ban({slot, op.banned.Row(slot_index), tokens}, workspace.logits);
    if (mask != nullptr) ApplyMask(mask, logits.size(), workspace.logits);
    logits = {workspace.logits, logits.size()};
    largest = Largest(logits);
  }
  if (slot.knobs.temperature == 0 || largest == kMasked) return FirstEqual(logits, largest);

  Candidates candidates = ListCandidates(logits, largest, slot.knobs.temperature, workspace);
  if (slot.knobs.top_k > 0) candidates.KeepTopK(slot.knobs.top_k);
  if (slot.knobs.top_p < 1) candidates.KeepTopP(slot.knobs.top_p);
  if (slot.knobs.min_p > 0)
    candidates.KeepWithin(-slot.knobs.temperature * std::log(slot.knobs.min_p));
  if (slot.knobs.typical_p < 1) candidates.KeepTypical(slot.knobs.typical_p);
  if (slot.knobs.epsilon_cutoff > 0)
    candidates.KeepEpsilon(slot.knobs.epsilon_cutoff, slot.knobs.temperature);
  if (slot.knobs.eta_cutoff > 0) candidates.KeepEta(slot.knobs.eta_cutoff, slot.knobs.temperature);
  return candidates.Draw(RandomDraw(slot.seed, slot.choice_index, position));
}

void SampleRow(const SampleOp& op, int row, const Workspace& workspace) {
  const ScoredRow& scored = op.scored.data[row];
  const SlotSampling& slot = op.slots.data[scored.token.slot];
  const TokenId* history = op.history.Row(scored.token.slot);
  const size_t length = scored.token.position + 1;
  TokenId& id = op.ids.data[row];
  RowScore& score = op.scores.data[row];

  const std::span<float> logits(op.logits.FloatRow(row), op.logits.cols);
  std::fill(logits.data() + logits.size(), logits.data() + RoundUp(logits.size(), kLanes), kMasked);
  const float largest = Largest(logits);
  const float log_sum = LogSumExp(logits, largest);
  if (!std::isfinite(largest) || !std::isfinite(log_sum)) {
    id = 0;
    score = {.logprob = std::numeric_limits<float>::quiet_NaN()};
    return;
  }

  id = scored.samples != 0 ? Choose(logits, largest, op, row, {history, length}, workspace)
                           : history[length];
  score.logprob = logits[id] - largest - log_sum;
  const std::span<TokenLogprob> top(score.top.data(), slot.top_n);
  FindTop(logits, top);
  for (TokenLogprob& entry : top) entry.logprob = entry.logprob - largest - log_sum;
}

void SampleSimd(const SampleOp& op, const Context& context) {
  const int vocab_size = op.logits.cols;
  context.pool.ParallelFor(op.logits.rows, [&](int row, int thread) {
    SampleRow(op, row, {context.scratch + thread * Workspace::Bytes(vocab_size), vocab_size});
  });
}

size_t ScratchBytesSimd(int vocab_size) { return Workspace::Bytes(vocab_size); }

}  // namespace
}  // namespace nybble::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace nybble::cpu {

HWY_EXPORT(SampleSimd);
HWY_EXPORT(ScratchBytesSimd);

void Sample(const SampleOp& op, const Context& context) {
  HWY_DYNAMIC_DISPATCH(SampleSimd)(op, context);
}

size_t SampleScratchBytes(const WorkLimits& limits, int threads) {
  return threads * HWY_DYNAMIC_DISPATCH(ScratchBytesSimd)(limits.vocab_size);
}

}  // namespace nybble::cpu
#endif  // HWY_ONCE
