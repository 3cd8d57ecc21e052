// Sampling, one block to a row. Nothing is sorted, and every sum that decides a token is of
// integers or in a fixed order, so equal logits and seeds give equal tokens.
#include <cfloat>

#include "kernels/cuda/row_kernels.h"
#include "kernels/cuda/thread_tools.cuh"
#include "kernels/ops/random_draw.h"
#include "kernels/ops/token_bans.h"

namespace nybble::cuda {
namespace {

constexpr int kMaxThreads = 768;  // More would leave each too few registers.
constexpr int kDigitBits = 8;
constexpr int kBins = 1 << kDigitBits;

struct Shared {
  uint64_t of_warp[kWarpLanes];      // Also ReduceBlock's.
  uint32_t bins[kBins][kWarpLanes];  // A column per lane, so that a warp's additions never collide.
  uint32_t totals[kBins];
};

NYBBLE_DEVICE Shared& SharedState() { return *reinterpret_cast<Shared*>(SharedMemory()); }

// An integer that orders as the number does. Adding 0 makes -0 equal to it.
NYBBLE_DEVICE uint32_t OrderedBits(float value) {
  const uint32_t bits = __float_as_uint(value + 0.0F);
  return bits >> 31 == 0 ? bits | 0x80000000 : ~bits;
}

struct Logits {
  template <typename Use>
  NYBBLE_DEVICE void ForEach(Use use) const {
    ForEachInBlock(count, [this](int id) { return values[id]; }, use);
  }

  const float* values;
  int count;
};

// Orders tokens by logit, and then by lower id.
NYBBLE_DEVICE uint64_t RankOf(float logit, int id) {
  return uint64_t{OrderedBits(logit)} << 32 | ~static_cast<uint32_t>(id);
}
NYBBLE_DEVICE int IdOf(uint64_t rank) { return static_cast<int>(~static_cast<uint32_t>(rank)); }

NYBBLE_DEVICE uint64_t BestBelow(const Logits& logits, uint64_t ceiling = ~uint64_t{0}) {
  uint64_t best = 0;
  logits.ForEach([&](int id, float logit) {
    const uint64_t rank = RankOf(logit, id);
    if (rank < ceiling && rank > best) best = rank;
  });
  return ReduceBlock(best, Max());
}

// The tokens that the filters have left, and their probabilities up to a factor.
struct Candidates {
  // Never fused with what follows, so that every pass finds the same bits for a token.
  NYBBLE_DEVICE float Exponent(float logit) const {
    return __fmul_rn(logit - peak, log2_per_logit);
  }
  NYBBLE_DEVICE uint32_t Typicality(float logit) const {
    return OrderedBits(-fabsf(Exponent(logit) - mean_exponent));
  }
  NYBBLE_DEVICE float Weight(float logit) const {
    const bool kept = OrderedBits(logit) >= least_logit && Typicality(logit) >= least_typicality;
    return kept ? Exp2(Exponent(logit)) : 0;
  }
  NYBBLE_DEVICE float TotalWeight() const {
    float total = 0;
    logits.ForEach([&](int, float logit) { total += Weight(logit); });
    return ReduceBlock(total, Sum());
  }
  NYBBLE_DEVICE float MeanExponent(float total_weight) const {
    float moment = 0;
    logits.ForEach([&](int, float logit) {
      const float weight = Weight(logit);
      if (weight > 0) moment += weight * Exponent(logit);
    });
    return ReduceBlock(moment, Sum()) / total_weight;
  }
  // `peak`, unless typical-p has removed its token.
  NYBBLE_DEVICE float BestLogit() const {
    float best = -INFINITY;
    logits.ForEach([&](int, float logit) {
      if (Weight(logit) > 0) best = fmaxf(best, logit);
    });
    return ReduceBlock(best, Max(), -INFINITY);
  }
  NYBBLE_DEVICE void KeepFrom(float logit) { least_logit = max(least_logit, OrderedBits(logit)); }

  Logits logits;
  float peak;
  float log2_per_logit;
  uint32_t least_logit = 0;
  uint32_t least_typicality = 0;
  float mean_exponent = 0;
};

// Returns the highest merit such that the tokens with at least that merit weigh at least
// goal(weight of all). It is found a digit at a time, from a histogram.
template <typename Merit, typename Weight, typename Goal>
NYBBLE_DEVICE uint32_t FindCutoff(const Logits& logits, Merit merit, Weight weight, Goal goal) {
  Shared& shared = SharedState();
  uint32_t cutoff = 0;
  uint32_t missing = 0;
  for (int shift = 32 - kDigitBits; shift >= 0; shift -= kDigitBits) {
    for (int bin = Warp(); bin < kBins; bin += WarpCount()) shared.bins[bin][Lane()] = 0;
    __syncthreads();
    logits.ForEach([&](int, float logit) {
      const uint32_t digits = (merit(logit) ^ cutoff) >> shift;
      if (digits < kBins) atomicAdd(&shared.bins[digits][Lane()], weight(logit));
    });
    __syncthreads();
    for (int bin = Thread(); bin < kBins; bin += ThreadCount()) {
      uint32_t total = 0;
      for (int i = 0; i < kWarpLanes; ++i) total += shared.bins[bin][(i + Lane()) % kWarpLanes];
      shared.totals[bin] = total;
    }
    __syncthreads();

    // Each warp finds the digit for itself. Lane l sums the l-th highest 8 bins.
    constexpr int kLaneBins = kBins / kWarpLanes;
    const int top = kBins - 1 - Lane() * kLaneBins;
    uint32_t ours = 0;
    for (int i = 0; i < kLaneBins; ++i) ours += shared.totals[top - i];
    if (shift == 32 - kDigitBits) missing = goal(ReduceLanes(ours, Sum()));
    int digit = kBins - 1;
    for (int lane = 0; lane < kWarpLanes - 1; ++lane, digit -= kLaneBins) {
      const uint32_t theirs = __shfl_sync(kAllLanes, ours, lane);
      if (theirs >= missing) break;
      missing -= theirs;
    }
    for (; digit > 0 && shared.totals[digit] < missing; --digit) missing -= shared.totals[digit];
    cutoff |= static_cast<uint32_t>(digit) << shift;
  }
  return cutoff;
}

// The cut-off that keeps `mass` of the candidates' probability, which is counted in units of 2^-31.
template <typename Merit>
NYBBLE_DEVICE uint32_t CutoffForMass(const Candidates& candidates, float total_weight, float mass,
                                     Merit merit) {
  const float units = 0x1p31F / total_weight;
  return FindCutoff(
      candidates.logits, merit,
      [&](float logit) { return static_cast<uint32_t>(rintf(candidates.Weight(logit) * units)); },
      [&](uint32_t all) { return min(max(static_cast<uint32_t>(mass * all), 1U), all); });
}

NYBBLE_DEVICE void Filter(const SlotSampling& slot, Candidates& candidates) {
  const auto by_logit = [](float logit) { return OrderedBits(logit); };
  if (slot.knobs.top_k > 0 && slot.knobs.top_k < candidates.logits.count) {
    candidates.least_logit = FindCutoff(
        candidates.logits, by_logit, [](float) { return 1U; },
        [&](uint32_t) { return static_cast<uint32_t>(slot.knobs.top_k); });
  }
  if (slot.knobs.top_p < 1) {
    candidates.least_logit =
        CutoffForMass(candidates, candidates.TotalWeight(), slot.knobs.top_p, by_logit);
  }
  const float temperature = slot.knobs.temperature;
  if (slot.knobs.min_p > 0)
    candidates.KeepFrom(candidates.peak + temperature * logf(slot.knobs.min_p));
  if (slot.knobs.typical_p < 1) {
    // A token's surprisal is as far from the entropy as its exponent is from the mean one.
    const float total = candidates.TotalWeight();
    candidates.mean_exponent = candidates.MeanExponent(total);
    candidates.least_typicality =
        CutoffForMass(candidates, total, slot.knobs.typical_p,
                      [&](float logit) { return candidates.Typicality(logit); });
  }
  // A token of probability p has the logit peak + temperature * log(p * total weight).
  if (const float epsilon = slot.knobs.epsilon_cutoff; epsilon > 0) {
    const float least = candidates.peak + temperature * logf(epsilon * candidates.TotalWeight());
    candidates.KeepFrom(fminf(least, candidates.BestLogit()));
  }
  if (const float eta = slot.knobs.eta_cutoff; eta > 0) {
    // exp(-entropy) is the probability of a token that has the mean exponent.
    const float total = candidates.TotalWeight();
    const float by_entropy = candidates.MeanExponent(total) / kLog2E + logf(eta) / 2;
    const float least = candidates.peak + temperature * fminf(logf(eta * total), by_entropy);
    candidates.KeepFrom(fminf(least, candidates.BestLogit()));
  }
}

// The first id at which the cumulative probability exceeds `draw`. Each warp sums a part of the
// range, and the search goes on in the part that holds the answer.
NYBBLE_DEVICE int Draw(const Candidates& candidates, double draw) {
  uint64_t* of_warp = SharedState().of_warp;
  uint64_t target = 0;
  int first = 0;
  for (int count = candidates.logits.count; count > 1;) {
    const int part = (count + WarpCount() - 1) / WarpCount();
    uint64_t sum = 0;
    ForEachFetched<4>(
        Warp() * part + Lane(), min((Warp() + 1) * part, count), kWarpLanes,
        [&](int i) { return candidates.logits.values[first + i]; },
        [&](int, float logit) {
          sum += static_cast<uint64_t>(candidates.Weight(logit) * 0x1p40F);
        });
    sum = ReduceLanes(sum, Sum());
    if (Lane() == 0) of_warp[Warp()] = sum;
    __syncthreads();
    if (count == candidates.logits.count) {
      const uint64_t all = ReduceLanes(Lane() < WarpCount() ? of_warp[Lane()] : 0, Sum());
      target = min(static_cast<uint64_t>(draw * static_cast<double>(all)), all - 1);
    }
    int warp = 0;
    for (; (warp + 1) * part < count && of_warp[warp] <= target; ++warp) target -= of_warp[warp];
    __syncthreads();
    first += warp * part;
    count = min(part, count - warp * part);
  }
  return first;
}

// `seen` is twice the token's count in the output, plus 1 if it is in the prompt.
NYBBLE_DEVICE float Penalized(float logit, uint32_t seen, const SamplingKnobs& knobs) {
  if (seen != 0) {
    if (seen % 2 != 0) logit = logit > 0 ? logit * knobs.prompt_boost : logit / knobs.prompt_boost;
    logit = logit > 0 ? logit / knobs.repetition_penalty : logit * knobs.repetition_penalty;
  }
  if (seen > 1) logit -= knobs.frequency_penalty * (seen >> 1) + knobs.presence_penalty;
  return Saturate(logit, kLargestLogit);
}

// Writes the logits after the sequence biases and the penalties to `scratch`.
NYBBLE_DEVICE void Penalize(const Logits& logits, const SlotSampling& slot,
                            const TokenHistory& history, const SequenceBiases& biases,
                            float* scratch) {
  // Until its logit replaces it, a token's word is the `seen` of Penalized.
  auto* words = reinterpret_cast<uint32_t*>(scratch);
  for (int id = Thread(); id < logits.count; id += ThreadCount()) words[id] = 0;
  __syncthreads();
  for (int i = Thread(); i < history.length; i += ThreadCount()) {
    if (i < history.prompt_length) {
      atomicOr(&words[history.tokens[i]], 1U);
    } else {
      atomicAdd(&words[history.tokens[i]], 2U);
    }
  }
  __syncthreads();

  // The few biased tokens are computed while their words still hold counts, and written last.
  static_assert(kMaxSequenceBiasIds * sizeof(TokenBias) <= sizeof(Shared::bins));
  auto* biased = reinterpret_cast<TokenBias*>(SharedState().bins);
  for (int place = Thread(); place < biases.places(); place += ThreadCount()) {
    TokenBias token = biases.At(place);
    if (token.id != kNoToken)
      token.bias = Penalized(logits.values[token.id] + token.bias, words[token.id], slot.knobs);
    biased[place] = token;
  }
  __syncthreads();
  ForEachInBlock<4>(
      logits.count,
      [&](int id) { return Wide<uint32_t, 2>{words[id], __float_as_uint(logits.values[id])}; },
      [&](int id, const Wide<uint32_t, 2>& fetched) {
        words[id] =
            __float_as_uint(Penalized(__uint_as_float(fetched.at[1]), fetched.at[0], slot.knobs));
      });
  __syncthreads();
  for (int place = Thread(); place < biases.places(); place += ThreadCount()) {
    const TokenBias token = biased[place];
    if (token.id != kNoToken) words[token.id] = __float_as_uint(token.bias);
  }
  __syncthreads();
}

NYBBLE_DEVICE void AddBiases(const SlotSampling& slot, const TokenBias* biases, float* logits,
                             int count) {
  static_assert(kMaxLogitBiases * sizeof(float) <= sizeof(Shared::bins));
  auto* biased = reinterpret_cast<float*>(SharedState().bins);
  for (int i = Thread(); i < slot.bias_count; i += ThreadCount())
    biased[i] = logits[biases[i].id] + biases[i].bias;
  __syncthreads();
  for (int id = Thread(); slot.only_biased != 0 && id < count; id += ThreadCount())
    logits[id] = -INFINITY;
  __syncthreads();
  for (int i = Thread(); i < slot.bias_count; i += ThreadCount()) logits[biases[i].id] = biased[i];
  __syncthreads();
}

// Threads that ban the same token write the same value.
NYBBLE_DEVICE void Ban(const TokenBans& bans, float* logits) {
  for (int place = Thread(); place < bans.places(); place += ThreadCount()) {
    if (const TokenId id = bans.At(place); id != kNoToken)
      logits[id] = fminf(logits[id], kBannedLogit);
  }
  __syncthreads();
}

// `scratch` may be the logits' own memory.
NYBBLE_DEVICE void ApplyMask(const Logits& logits, const uint32_t* mask, float* scratch) {
  ForEachInBlock<4>(
      logits.count,
      [&](int id) {
        return Wide<uint32_t, 2>{mask[id / kMaskWordBits], __float_as_uint(logits.values[id])};
      },
      [&](int id, const Wide<uint32_t, 2>& fetched) {
        const bool allowed = (fetched.at[0] >> (id % kMaskWordBits) & 1) != 0;
        scratch[id] = allowed ? __uint_as_float(fetched.at[1]) : -INFINITY;
      });
  __syncthreads();
}

NYBBLE_DEVICE int Choose(const Logits& raw, int raw_best, const SampleOp& op, int row,
                         int slot_index, int length, float* scratch) {
  const SlotSampling& slot = op.slots.data[slot_index];
  Logits logits = raw;
  if (slot.AdjustsLogits(length)) {
    const TokenHistory history{op.history.Row(slot_index), length, slot.prompt_length};
    Penalize(raw, slot, history, {slot, op.biases.Row(slot_index), history}, scratch);
    AddBiases(slot, op.biases.Row(slot_index), scratch, raw.count);
    Ban({slot, op.banned.Row(slot_index), history}, scratch);
    logits.values = scratch;
  }
  if (const uint32_t* mask = op.MaskOf(row); mask != nullptr) {
    ApplyMask(logits, mask, scratch);
    logits.values = scratch;
  }
  const int best = logits.values == raw.values ? raw_best : IdOf(BestBelow(logits));
  if (slot.knobs.temperature == 0 || logits.values[best] == -INFINITY) return best;
  Candidates candidates{logits, logits.values[best],
                        fminf(kLog2E / slot.knobs.temperature, FLT_MAX)};
  Filter(slot, candidates);
  return Draw(candidates, RandomDraw(slot.seed, slot.choice_index, length));
}

NYBBLE_DEVICE void SampleRow(const SampleOp& op, int row, float* scratch) {
  const ScoredRow scored = op.scored.data[row];
  const SlotSampling& slot = op.slots.data[scored.token.slot];
  const TokenId* history = op.history.Row(scored.token.slot);
  const int length = scored.token.position + 1;
  const Logits logits{RowOf<float>(op.logits, row), op.logits.cols};
  RowScore& score = op.scores.data[row];

  uint64_t rank = BestBelow(logits);
  const float peak = logits.values[IdOf(rank)];
  float total = 0;
  logits.ForEach([&](int, float logit) { total += Exp2((logit - peak) * kLog2E); });
  const float log_total = logf(ReduceBlock(total, Sum()));

  int id = 0;
  if (!isnan(log_total)) {
    id = scored.samples != 0
             ? Choose(logits, IdOf(rank), op, row, scored.token.slot, length, scratch)
             : history[length];
    for (int place = 0; place < slot.top_n; ++place) {
      if (place > 0) rank = BestBelow(logits, rank);
      if (Thread() == 0)
        score.top[place] = {IdOf(rank), logits.values[IdOf(rank)] - peak - log_total};
    }
  }
  if (Thread() == 0) {
    op.ids.data[row] = id;
    score.logprob = logits.values[id] - peak - log_total;
  }
}

__global__ void __launch_bounds__(kMaxThreads) Sample(const __grid_constant__ SampleArgs args) {
  WaitForPriorKernel();
  float* scratch = args.scratch + size_t{blockIdx.x} * args.op.logits.cols;
  for (unsigned row = blockIdx.x; static_cast<int>(row) < args.op.logits.rows; row += gridDim.x) {
    SampleRow(args.op, static_cast<int>(row), scratch);
  }
}

}  // namespace

Kernel<SampleArgs> SampleKernel() { return {KernelAddress<Sample>(), kMaxThreads, sizeof(Shared)}; }

}  // namespace nybble::cuda
