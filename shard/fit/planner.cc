#include "shard/fit/planner.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/base/byte_size.h"
#include "common/launch/serve_flags.h"
#include "common/launch/token_limits.h"
#include "common/model/calibration_recipe.h"
#include "shard/fit/arrangement.h"
#include "shard/fit/typical_loss.h"

namespace nybble::fit {
namespace {

// The contexts to hold, in turn, if the user names none. The first suits an agent's prompts.
constexpr std::array kUsualContexts = {32768, 4096, kPageTokens};
constexpr int kShortestAdvisedContext = 256;

// fp16 is left out: it would halve the cache for no difference that can be measured in answers.
constexpr std::array kCacheLadder = {KvFormat::kInt8, KvFormat::kK8v4, KvFormat::kInt4,
                                     KvFormat::kK4v2, KvFormat::kInt2};

struct Candidate {
  std::optional<Quantize> weights;
  KvFormat cache = KvFormat::kInt8;
  HostUse host;
  bool has_short_chunks = false;
};

// Most of int8's measured loss is the CPU's rounding of inputs, and it needs no calibration. So it
// ranks as q6 does, and comes first as the earlier in the ladder.
double RankOf(const Candidate& formats) {
  const auto weights = formats.weights == Quantize::kInt8 ? Quantize::kQ6 : formats.weights;
  return TypicalLoss(weights).value_or(0) + TypicalLoss(formats.cache);
}

std::vector<HostUse> HostUses(const Sizer& sizer, Freedom freedom) {
  std::vector<HostUse> uses;
  if (sizer.hardware().gpus.empty()) return uses;  // The host is the device.
  const bool experts = freedom.host_experts && sizer.model().most_experts() > 1;
  // Pages on the host slow only the long sequences, and experts there slow every step.
  if (freedom.host_pages) uses.push_back({.pages = true});
  if (experts) uses.push_back({.experts = true});
  if (experts && freedom.host_pages) uses.push_back({.pages = true, .experts = true});
  return uses;
}

// In the order of planner.h.
std::vector<Candidate> Candidates(const Sizer& sizer, const launch::ServeOptions& options,
                                  Freedom freedom) {
  const auto ladder = freedom.weights ? WeightLadder(sizer.model()) : std::vector{options.quantize};
  const auto caches = freedom.cache_format ? std::vector(kCacheLadder.begin(), kCacheLadder.end())
                                           : std::vector{options.kv_cache_dtype};
  std::vector<Candidate> good;
  std::vector<Candidate> poor;
  for (const std::optional<Quantize> weights : ladder) {
    for (const KvFormat cache : caches) {
      const bool is_poor =
          (freedom.weights && weights == Quantize::kQ3) ||
          (freedom.cache_format && TypicalLoss(cache) > TypicalLoss(KvFormat::kInt4));
      (is_poor ? poor : good).push_back({weights, cache});
    }
  }
  const std::optional<Quantize> host_weights = good.back().weights;
  std::erase_if(poor, [&](const Candidate& formats) {
    return formats.weights != host_weights && formats.weights != Quantize::kQ3;
  });
  for (auto* formats : {&good, &poor}) std::ranges::stable_sort(*formats, {}, RankOf);

  std::vector<Candidate> all;
  const auto add_stage = [&](const std::vector<Candidate>& formats,
                             const std::vector<HostUse>& uses) {
    for (const bool has_short_chunks : {false, true}) {
      if (has_short_chunks && (!freedom.prefill_tokens || sizer.hardware().gpus.empty())) break;
      for (const Candidate& each : formats) {
        for (const HostUse host : uses)
          all.push_back({each.weights, each.cache, host, has_short_chunks});
      }
    }
  };
  std::vector<HostUse> uses;
  if (!options.batch_invariant) uses = HostUses(sizer, freedom);
  add_stage(good, {HostUse()});
  std::erase_if(good, [&](const Candidate& formats) { return formats.weights != host_weights; });
  add_stage(good, uses);
  uses.insert(uses.begin(), HostUse());
  add_stage(poor, uses);
  return all;
}

// Locating the weights of a large mixture takes a while, so hopeless formats are not tried.
bool IsHopeless(const Sizer& sizer, const Candidate& candidate) {
  if (sizer.model().is_quantized() || candidate.host.experts) return false;
  int bits = candidate.weights ? CalibratedBits(*candidate.weights) : 16;
  if (candidate.weights == Quantize::kInt8) bits = 8;
  int64_t room = sizer.hardware().gpus.empty() ? sizer.hardware().host_bytes : 0;
  for (const GpuMemory& gpu : sizer.hardware().gpus) room += gpu.free_bytes;
  return bits > 4 && WeightCount(sizer.model().config()) / 8 * bits > room;
}

launch::ServeOptions WithFormats(launch::ServeOptions options, const Candidate& candidate) {
  options.quantize = candidate.weights;
  options.kv_cache_dtype = candidate.cache;
  options.quantize_auto = false;
  options.host_experts = false;
  if (candidate.has_short_chunks) options.max_batch_prefill_tokens = launch::kCpuPrefillTokens;
  return options;
}

// The nearest plan that fits, or the smallest if none does.
absl::StatusOr<Plan> Nearest(Sizer& sizer, launch::ServeOptions options) {
  const bool may_keep_weights = !options.quantize_auto;
  options.kv_host_memory = 0;
  options.resident_experts.reset();
  options.shard_shares.clear();
  Freedom freedom{
      .cache_format = true, .host_experts = true, .host_pages = true, .prefill_tokens = true};
  if (may_keep_weights) {
    absl::StatusOr<Plan> plan = ChoosePlan(sizer, options, freedom);
    if (!plan.ok() || plan->fits()) return plan;
  }
  freedom.weights = !options.quantize_head;
  ABSL_ASSIGN_OR_RETURN(Plan plan, ChoosePlan(sizer, options, freedom));
  // The tables of tokens and pages shrink with the limit too.
  int tokens = options.max_total_tokens.value_or(sizer.model().config().context_length);
  while (!plan.fits() && (tokens /= 2) >= kShortestAdvisedContext) {
    options.max_total_tokens = tokens;
    if (options.max_input_tokens >= tokens) options.max_input_tokens = tokens - 1;
    ABSL_ASSIGN_OR_RETURN(plan, ChoosePlan(sizer, options, freedom));
  }
  return plan;
}

std::string SizeFlagValue(int64_t bytes) {
  return bytes > 0 && bytes % kMiB == 0 ? absl::StrCat(bytes / kMiB, "MiB") : absl::StrCat(bytes);
}

}  // namespace

Freedom Freedom::Of(const launch::ServeOptions& options) {
  const bool is_auto = options.quantize_auto;
  return {.weights = is_auto,
          .cache_format = is_auto && options.kv_cache_dtype_is_default,
          .host_experts = (is_auto || options.host_experts) && !options.resident_experts,
          .host_pages = is_auto && options.kv_host_memory == 0,
          .prefill_tokens = is_auto && !options.max_batch_prefill_tokens,
          .total_tokens = is_auto || options.host_experts};
}

std::vector<std::optional<Quantize>> WeightLadder(const PlannedModel& model) {
  using enum Quantize;
  if (!model.is_quantized()) return {std::nullopt, kInt8, kQ6, kQ5, kQ4, kQ3};
  // These two leave much of a model in floats, which a flag can still quantize.
  const WeightPrecision precision = model.config().quantization.precision;
  if (precision == WeightPrecision::kMxfp4 || precision == WeightPrecision::kNvfp4) {
    return {std::nullopt, kInt8};
  }
  return {std::nullopt};
}

absl::StatusOr<Plan> ChoosePlan(Sizer& sizer, const launch::ServeOptions& options, Freedom freedom,
                                int tokens) {
  std::optional<Plan> best;
  for (const Candidate& candidate : Candidates(sizer, options, freedom)) {
    if (freedom.weights && IsHopeless(sizer, candidate)) continue;
    ABSL_ASSIGN_OR_RETURN(Plan plan,
                          Arrange(sizer, WithFormats(options, candidate), candidate.host, tokens));
    if (freedom.total_tokens && plan.fits() && plan.capacity.max_total_tokens < tokens) {
      plan.options.max_total_tokens = tokens;
      ABSL_ASSIGN_OR_RETURN(plan, sizer.Size(plan.options, tokens));
    }
    if (plan.is_roomy) return plan;
    if (!best || (!best->fits() && (plan.fits() || plan.shortfall < best->shortfall))) {
      best = std::move(plan);
    }
  }
  if (!best) return absl::InternalError("no plan was tried");
  return *std::move(best);
}

absl::StatusOr<Plan> ChoosePlan(Sizer& sizer, const launch::ServeOptions& options,
                                Freedom freedom) {
  if (options.max_total_tokens)
    return ChoosePlan(sizer, options, freedom, *options.max_total_tokens);
  absl::StatusOr<Plan> plan;
  for (const int usual : kUsualContexts) {
    const int tokens = std::max(std::min(usual, sizer.model().config().context_length),
                                options.max_input_tokens.value_or(0) + 1);
    plan = ChoosePlan(sizer, options, freedom, tokens);
    if (!plan.ok() || plan->fits()) break;
  }
  return plan;
}

std::string AdviceFor(Sizer& sizer, const launch::ServeOptions& options) {
  const absl::StatusOr<Plan> nearest = Nearest(sizer, options);
  if (!nearest.ok()) return "";
  launch::ServeOptions pinned = nearest->options;
  // No flag unsets these two, but equal shares and room for every expert come to the same.
  if (options.resident_experts && !pinned.resident_experts) {
    pinned.resident_experts = sizer.model().most_experts();
  }
  if (!options.shard_shares.empty() && pinned.shard_shares.empty()) {
    pinned.shard_shares.assign(options.num_shard, 1);
  }
  const std::string flags = Spelled(FlagsFrom(options, pinned));
  if (nearest->fits())
    return flags.empty() ? ""
                         : absl::StrCat("; for ", nearest->tokens, " tokens, it fits with ", flags);
  if (nearest->shortfall == 0 || options.kv_cache_memory) return "";
  const std::string shortfall =
      absl::StrCat("the nearest", flags.empty() ? "" : absl::StrCat(", with ", flags, ","),
                   " needs ", FormatByteSize(nearest->shortfall), " more memory");
  if (!options.quantize_head) return absl::StrCat("; no plan fits, and ", shortfall);
  return absl::StrCat("; of the plans with that head, ", shortfall,
                      "; without --quantize-head, other formats would be tried");
}

absl::Status RefusalOf(Sizer& sizer, const launch::ServeOptions& options, const Plan& plan) {
  return absl::ResourceExhaustedError(
      absl::StrCat("the model does not fit: ", plan.refusal.message(), AdviceFor(sizer, options)));
}

std::vector<std::string> FlagsFrom(const launch::ServeOptions& asked,
                                   const launch::ServeOptions& planned) {
  std::vector<std::string> flags;
  const auto add = [&flags](bool differs, std::string_view name, const auto& value) {
    if (differs) flags.push_back(absl::StrCat(name, "=", value));
  };
  const auto add_number = [&](std::optional<int> launch::ServeOptions::* field,
                              std::string_view name) {
    add(planned.*field && planned.*field != asked.*field, name, (planned.*field).value_or(0));
  };
  add(asked.quantize_auto || planned.quantize != asked.quantize, "--quantize",
      launch::QuantizeName(planned.quantize));
  add(asked.quantize_auto || planned.kv_cache_dtype != asked.kv_cache_dtype, "--kv-cache-dtype",
      KvFormatName(planned.kv_cache_dtype));
  add(planned.shard_shares != asked.shard_shares, "--shard-shares",
      absl::StrJoin(planned.shard_shares, ","));
  add_number(&launch::ServeOptions::resident_experts, "--resident-experts");
  add(planned.kv_cache_memory != asked.kv_cache_memory, "--kv-cache-memory",
      SizeFlagValue(planned.kv_cache_memory.value_or(0)));
  add(planned.kv_host_memory != asked.kv_host_memory, "--kv-host-memory",
      SizeFlagValue(planned.kv_host_memory));
  add_number(&launch::ServeOptions::max_batch_prefill_tokens, "--max-batch-prefill-tokens");
  add_number(&launch::ServeOptions::max_input_tokens, "--max-input-tokens");
  add_number(&launch::ServeOptions::max_total_tokens, "--max-total-tokens");
  return flags;
}

std::string Spelled(const std::vector<std::string>& flags) {
  return absl::StrReplaceAll(absl::StrJoin(flags, " "), {{"=", " "}});
}

}  // namespace nybble::fit
