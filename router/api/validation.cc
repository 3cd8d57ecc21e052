#include "router/api/validation.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <random>
#include <span>
#include <string>
#include <utility>
#include <variant>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "router/api/errors.h"

namespace nybble {
namespace {

// Logits scaled by the temperature and the repetition penalty stay finite within this factor, and
// going past it would change no choice.
constexpr float kMaxScale = 1e6F;

// The seeds that we pick survive a JSON parser that holds numbers as doubles.
constexpr uint64_t kMaxRandomSeed = (uint64_t{1} << 53) - 1;

constexpr float kMaxLogitBias = 100;

// Written so that NaN fails.
template <typename Number>
absl::Status CheckRange(std::string_view field, Number value, Number low, Number high) {
  if (value >= low && value <= high) return absl::OkStatus();
  return InvalidField(field, "must be from ", low, " to ", high, ", but is ", value);
}

absl::Status CheckAtLeast(std::string_view field, int value, int low) {
  if (value >= low) return absl::OkStatus();
  return InvalidField(field, "must be at least ", low, ", but is ", value);
}

absl::Status CheckProbability(std::string_view field, float value) {
  if (value > 0 && value <= 1) return absl::OkStatus();
  return InvalidField(field, "must be above 0 and at most 1, but is ", value);
}

absl::Status CheckCount(std::string_view field, size_t count, size_t limit) {
  if (count <= limit) return absl::OkStatus();
  return InvalidField(field, "may have at most ", limit, " entries, but has ", count);
}

absl::Status CheckTokenIds(std::string_view field, std::span<const TokenId> ids, int vocab_size) {
  for (const TokenId id : ids) {
    if (id >= 0 && id < vocab_size) continue;
    return InvalidField(field, "has token id ", id, ", but the model's ids are from 0 to ",
                        vocab_size - 1);
  }
  return absl::OkStatus();
}

absl::Status CheckSampling(const RawParameters& raw) {
  if (!std::isfinite(raw.temperature) || raw.temperature < 0) {
    return InvalidField("temperature", "must be finite and at least 0, but is ", raw.temperature);
  }
  if (!std::isfinite(raw.repetition_penalty) || raw.repetition_penalty <= 0) {
    return InvalidField("repetition_penalty", "must be finite and above 0, but is ",
                        raw.repetition_penalty);
  }
  ABSL_RETURN_IF_ERROR(CheckAtLeast("top_k", raw.top_k, 0));
  ABSL_RETURN_IF_ERROR(CheckProbability("top_p", raw.top_p));
  ABSL_RETURN_IF_ERROR(CheckProbability("typical_p", raw.typical_p));
  ABSL_RETURN_IF_ERROR(CheckRange("frequency_penalty", raw.frequency_penalty, -2.0F, 2.0F));
  return CheckRange("presence_penalty", raw.presence_penalty, -2.0F, 2.0F);
}

absl::Status CheckBiases(std::span<const TokenBias> biases, int vocab_size) {
  ABSL_RETURN_IF_ERROR(CheckCount("logit_bias", biases.size(), kMaxLogitBiases));
  std::vector<TokenId> ids;
  for (const auto& [id, bias] : biases) {
    ABSL_RETURN_IF_ERROR(CheckRange("logit_bias", bias, -kMaxLogitBias, kMaxLogitBias));
    ids.push_back(id);
  }
  std::ranges::sort(ids);
  if (const auto twice = std::ranges::adjacent_find(ids); twice != ids.end()) {
    return InvalidField("logit_bias", "has token id ", *twice, " twice");
  }
  return CheckTokenIds("logit_bias", ids, vocab_size);
}

absl::Status CheckStopping(const RawParameters& raw, const FieldNames& names,
                           const RequestLimits& limits) {
  ABSL_RETURN_IF_ERROR(CheckAtLeast(names.max_new_tokens, raw.max_new_tokens.value_or(1), 1));
  ABSL_RETURN_IF_ERROR(CheckAtLeast(names.min_new_tokens, raw.min_new_tokens, 0));
  ABSL_RETURN_IF_ERROR(CheckCount("stop", raw.stop.size(), limits.options.max_stop_sequences));
  for (const std::string& stop : raw.stop) {
    if (!stop.empty() && stop.size() <= kMaxStopSequenceBytes) continue;
    return InvalidField("stop", "strings must have from 1 to ", kMaxStopSequenceBytes,
                        " bytes, but one has ", stop.size());
  }
  ABSL_RETURN_IF_ERROR(
      CheckCount("stop_token_ids", raw.stop_token_ids.size(), kMaxRequestStopTokenIds));
  return CheckTokenIds("stop_token_ids", raw.stop_token_ids, limits.vocab_size);
}

std::string_view HowToRaise(const RequestLimits& limits) {
  return limits.bounded_by_cache
             ? ". The KV cache holds no more; --kv-cache-memory and --kv-host-memory enlarge it"
             : "";
}

absl::Status PromptTooLong(std::string_view field, const FieldNames& names, std::string_view length,
                           const RequestLimits& limits) {
  return WithCause(Cause::kContextLength,
                   InvalidField(field, "may have at most ", limits.max_input_tokens,
                                " tokens (--max-input-tokens), but has ", length,
                                "; shorten it or set `", names.truncate, "`", HowToRaise(limits)));
}

absl::StatusOr<std::vector<TokenId>> MakePrompt(RawRequest& request, const RequestLimits& limits,
                                                const Tokenizer& tokenizer) {
  const auto* text = std::get_if<std::string>(&request.prompt);
  const std::string_view field = text != nullptr ? request.names.inputs : request.names.input_ids;
  std::vector<TokenId> ids;
  if (text != nullptr) {
    absl::StatusOr<Encoding> encoding =
        tokenizer.Encode(*text, {.add_special_tokens = request.add_special_tokens});
    if (!encoding.ok())
      return InvalidField(field, "cannot be tokenized: ", encoding.status().message());
    ids = std::move(encoding->ids);
  } else {
    ids = std::get<std::vector<TokenId>>(std::move(request.prompt));
  }

  if (const auto keep = request.parameters.truncate; keep && std::ssize(ids) > *keep) {
    ids = std::vector<TokenId>(ids.end() - *keep, ids.end());
  }
  if (ids.empty()) return InvalidField(field, "must have at least one token");
  if (std::ssize(ids) > limits.max_input_tokens) {
    return PromptTooLong(field, request.names, absl::StrCat(ids.size()), limits);
  }
  ABSL_RETURN_IF_ERROR(CheckTokenIds(field, ids, limits.vocab_size));
  return ids;
}

absl::StatusOr<int> MakeMaxNewTokens(const RawParameters& raw, const FieldNames& names,
                                     int prompt_length, const RequestLimits& limits) {
  const int total = limits.max_total_tokens;
  const int room = total - prompt_length;
  const int max_new_tokens = raw.max_new_tokens.value_or(
      std::min(room, std::max(raw.min_new_tokens, raw.usual_new_tokens.value_or(room))));
  if (max_new_tokens > room) {
    return WithCause(
        Cause::kContextLength,
        InvalidField(names.max_new_tokens, "may be at most ", room, " after a prompt of ",
                     prompt_length, " tokens (--max-total-tokens is ", total, "), but is ",
                     max_new_tokens, HowToRaise(limits)));
  }
  ABSL_RETURN_IF_ERROR(CheckRange(names.min_new_tokens, raw.min_new_tokens, 0, max_new_tokens));
  return max_new_tokens;
}

std::vector<TokenId> MakeStopTokenIds(const RawParameters& raw, const RequestLimits& limits) {
  std::vector<TokenId> ids = raw.stop_token_ids;
  if (raw.ignore_eos) return ids;
  for (const TokenId eos : limits.eos_token_ids) {
    if (eos >= 0 && eos < limits.vocab_size) ids.push_back(eos);  // No other can be sampled.
  }
  return ids;
}

uint64_t RandomSeed() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>(0, kMaxRandomSeed)(device);
}

SamplingParams MakeSampling(const RawParameters& raw, const RequestLimits& limits) {
  SamplingParams sampling{
      .repetition_penalty = std::clamp(raw.repetition_penalty, 1 / kMaxScale, kMaxScale),
      .frequency_penalty = raw.frequency_penalty,
      .presence_penalty = raw.presence_penalty,
      .min_new_tokens = raw.min_new_tokens,
      .stop_token_ids = MakeStopTokenIds(raw, limits),
      .top_n = std::min(raw.top_n_tokens, limits.vocab_size),
      .logit_bias = raw.logit_bias,
  };
  if (!Samples(raw)) return sampling;

  sampling.temperature = std::clamp(raw.temperature, 1 / kMaxScale, kMaxScale);
  sampling.top_k = raw.top_k < limits.vocab_size ? raw.top_k : 0;
  sampling.top_p = raw.top_p;
  sampling.typical_p = raw.typical_p;
  sampling.seed = raw.seed ? *raw.seed : RandomSeed();
  return sampling;
}

}  // namespace

absl::Status CheckTextSize(std::string_view field, std::string_view text) {
  if (text.size() <= kMaxInputBytes) return absl::OkStatus();
  return InvalidField(field, "may have at most ", kMaxInputBytes, " bytes, but has ", text.size());
}

absl::Status CheckChat(const Chat& chat) {
  if (chat.messages.empty()) return InvalidField("messages", "must not be empty");
  ABSL_RETURN_IF_ERROR(CheckCount("messages", chat.messages.size(), kMaxChatMessages));
  for (size_t i = 0; i < chat.messages.size(); ++i) {
    if (!chat.messages[i].role.empty()) continue;
    return InvalidField(absl::StrCat("messages[", i, "].role"), "is required");
  }
  if (chat.continue_final_message && chat.add_generation_prompt == true) {
    return InvalidField("continue_final_message", "and `add_generation_prompt` exclude each other");
  }
  return absl::OkStatus();
}

size_t PromptSize(const Prompt& prompt) {
  if (const auto* text = std::get_if<std::string>(&prompt)) return text->size();
  if (const auto* ids = std::get_if<std::vector<TokenId>>(&prompt)) return ids->size();
  constexpr size_t kMarkupBytes = 64;  // About what a template puts around a message.
  const Chat& chat = std::get<Chat>(prompt);
  size_t size = chat.chat_template_kwargs.size();
  for (const ChatMessage& message : chat.messages) {
    size += kMarkupBytes + message.role.size() + message.content.size();
    for (const auto& [key, value] : message.extras) size += value.size();
  }
  return size;
}

bool Samples(const RawParameters& raw) {
  return raw.temperature != 0 && (raw.do_sample || raw.temperature != 1 || raw.top_k > 0 ||
                                  raw.top_p < 1 || raw.typical_p < 1);
}

absl::Status CheckParameters(const RawParameters& raw, const FieldNames& names,
                             const RequestLimits& limits) {
  ABSL_RETURN_IF_ERROR(CheckSampling(raw));
  if (raw.cache_salt.size() > kMaxCacheSaltBytes) {
    return InvalidField("cache_salt", "may have at most ", kMaxCacheSaltBytes, " bytes");
  }
  ABSL_RETURN_IF_ERROR(CheckBiases(raw.logit_bias, limits.vocab_size));
  ABSL_RETURN_IF_ERROR(CheckStopping(raw, names, limits));
  ABSL_RETURN_IF_ERROR(
      CheckRange(names.top_n_tokens, raw.top_n_tokens, 0, limits.options.max_top_n_tokens));
  ABSL_RETURN_IF_ERROR(CheckRange(names.choices, raw.choices, 1, limits.options.max_best_of));
  return CheckRange(names.truncate, raw.truncate.value_or(1), 1, limits.max_input_tokens);
}

absl::Status PrecheckRequest(const RawRequest& request, const RequestLimits& limits,
                             const Tokenizer& tokenizer) {
  const RawParameters& raw = request.parameters;
  const FieldNames& names = request.names;
  ABSL_RETURN_IF_ERROR(CheckParameters(raw, names, limits));

  if (const auto* chat = std::get_if<Chat>(&request.prompt)) return CheckChat(*chat);
  const auto* text = std::get_if<std::string>(&request.prompt);
  if (text == nullptr) return absl::OkStatus();
  if (text->empty()) return InvalidField(names.inputs, "must not be empty");
  ABSL_RETURN_IF_ERROR(CheckTextSize(names.inputs, *text));
  const size_t fewest_tokens = text->size() / tokenizer.max_token_bytes();
  if (!raw.truncate && std::cmp_greater(fewest_tokens, limits.max_input_tokens)) {
    return PromptTooLong(names.inputs, names, absl::StrCat("at least ", fewest_tokens), limits);
  }
  return absl::OkStatus();
}

absl::StatusOr<ValidRequest> ValidateRequest(RawRequest request, const RequestLimits& limits,
                                             const Tokenizer& tokenizer) {
  ABSL_RETURN_IF_ERROR(PrecheckRequest(request, limits, tokenizer));
  RawParameters& raw = request.parameters;
  ValidRequest valid{.sampling = MakeSampling(raw, limits),
                     .stop = std::move(raw.stop),
                     .include_stop_sequence = raw.include_stop_sequence,
                     .score_prompt = raw.decoder_input_details,
                     .echo = raw.echo};
  if (limits.prefix_caching) valid.cache_salt = std::move(raw.cache_salt);
  if (std::ssize(valid.sampling.stop_token_ids) > kMaxStopTokenIds) {
    return InvalidField("stop_token_ids",
                        "and the model's end-of-sequence tokens may number at most ",
                        kMaxStopTokenIds);
  }
  ABSL_ASSIGN_OR_RETURN(valid.prompt, MakePrompt(request, limits, tokenizer));
  ABSL_ASSIGN_OR_RETURN(
      valid.max_new_tokens,
      MakeMaxNewTokens(raw, request.names, static_cast<int>(valid.prompt.size()), limits));
  return valid;
}

void AdvanceChoice(bool seed_was_given, SamplingParams& sampling) {
  if (seed_was_given) {
    ++sampling.choice_index;
  } else {
    sampling.seed = RandomSeed();
  }
}

}  // namespace nybble
