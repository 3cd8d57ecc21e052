#include "shard/slots.h"

#include <algorithm>
#include <span>

#include "absl/strings/str_cat.h"

namespace nybble {

Slots::Slots(const Limits& limits, Backend& backend, Allocations& memory)
    : limits_(limits),
      backend_(backend),
      states_(limits.slots),
      // The last position may still sample one token.
      history_(memory.NewTable<TokenId>(limits.slots + 1, limits.max_tokens + 1)),
      sampling_(memory.NewSpan<SlotSampling>(limits.slots + 1)),
      biases_(memory.NewTable<TokenBias>(limits.slots + 1, kMaxLogitBiases)) {}

absl::Status Slots::Admit(const Admission& admission) {
  if (!IsValid(admission)) {
    return absl::InternalError(
        absl::StrCat("the admission to slot ", admission.slot, " is invalid"));
  }
  const SamplingParams& params = admission.sampling;
  SlotSampling sampling{.temperature = params.temperature,
                        .top_k = params.top_k,
                        .top_p = params.top_p,
                        .typical_p = params.typical_p,
                        .repetition_penalty = params.repetition_penalty,
                        .frequency_penalty = params.frequency_penalty,
                        .presence_penalty = params.presence_penalty,
                        .choice_index = params.choice_index,
                        .seed = params.seed,
                        .prompt_length = admission.prompt_length,
                        .min_new_tokens = params.min_new_tokens,
                        .top_n = std::min(params.top_n, limits_.vocab_size),
                        .stop_count = static_cast<int32_t>(params.stop_token_ids.size()),
                        .bias_count = static_cast<int32_t>(params.logit_bias.size())};
  std::ranges::copy(params.stop_token_ids, sampling.stop_token_ids.begin());
  backend_.Upload(std::as_bytes(std::span(&sampling, 1)), sampling_.data + admission.slot);
  backend_.Upload(std::as_bytes(std::span(admission.tokens)), history_.Row(admission.slot));
  if (!params.logit_bias.empty()) {
    backend_.Upload(std::as_bytes(std::span(params.logit_bias)), biases_.Row(admission.slot));
  }
  states_[admission.slot] = {static_cast<int>(admission.tokens.size()), sampling.top_n};
  return absl::OkStatus();
}

// The router has validated the request. This checks only what kernels rely on to stay in bounds.
bool Slots::IsValid(const Admission& admission) const {
  const SamplingParams& params = admission.sampling;
  const auto is_token = [&](TokenId id) { return id >= 0 && id < limits_.vocab_size; };
  const auto length = std::ssize(admission.tokens);
  return admission.slot >= 0 && admission.slot < limits_.slots && admission.prompt_length >= 1 &&
         admission.prompt_length <= length && length <= limits_.max_tokens &&
         std::ranges::all_of(admission.tokens, is_token) && params.temperature >= 0 &&
         params.top_n >= 0 && params.top_n <= kMaxTopTokens &&
         params.stop_token_ids.size() <= kMaxStopTokenIds &&
         std::ranges::all_of(params.stop_token_ids, is_token) &&
         params.logit_bias.size() <= kMaxLogitBiases &&
         std::ranges::all_of(params.logit_bias, is_token, &TokenBias::id);
}

}  // namespace nybble
