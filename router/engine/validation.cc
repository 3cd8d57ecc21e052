#include "router/engine/validation.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/base/json.h"
#include "common/base/json_cursor.h"
#include "router/engine/field_checks.h"
#include "router/engine/reply_plan.h"

namespace nybble::engine {
namespace {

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
  return absl::OkStatus();
}

// Only the grammar says where its text may end, and so outranks whatever else would end it or go
// on.
absl::Status BindToGrammar(RawParameters& raw, const RequestLimits& limits, ValidRequest& valid) {
  if (raw.constraint) valid.stop.clear();
  if (raw.constraint && !valid.grammar) {
    ABSL_ASSIGN_OR_RETURN(const Json format, grammar::FormatOf(*raw.constraint));
    valid.grammar = {.format = format.dump(), .field = raw.constraint->field};
  }
  if (!valid.grammar) return absl::OkStatus();
  const std::string& field = valid.grammar->field;
  if (!raw.allowed_token_ids.empty())
    return InvalidField("allowed_token_ids", "cannot be given with `", field, "`");
  if (valid.grammar->format.empty()) return absl::OkStatus();
  if (valid.grammar->format.size() > grammar::kMaxGrammarBytes) {
    return InvalidField(field, "comes to a grammar of more than ", grammar::kMaxGrammarBytes >> 20,
                        " MiB");
  }
  if (limits.eos_token_ids.empty() && raw.stop_token_ids.empty()) {
    return InvalidField(field,
                        "needs a token that ends the answer. The model names none, so give "
                        "`stop_token_ids`");
  }
  raw.ignore_eos = false;
  return absl::OkStatus();
}

absl::StatusOr<int32_t> FindAdapter(const std::string& id, const RequestLimits& limits) {
  if (id.empty()) return kNoAdapter;
  const std::vector<std::string>& known = limits.adapter_ids;
  const auto found = std::ranges::find(known, id);
  if (found != known.end()) return static_cast<int32_t>(found - known.begin());
  return WithCause(Cause::kUnknownAdapter,
                   InvalidField("adapter_id", "is ", Quoted(id), ", but the server has no ",
                                known.empty() ? "adapters; --lora-adapters loads them"
                                              : "such adapter; its info lists `adapter_ids`"));
}

// Each part but the last has its length before it, so that no two callers can spell the same.
std::string CacheScope(const RawRequest& request, const launch::RequestOptions& options) {
  const RawParameters& raw = request.parameters;
  if (options.shares_prefix_cache) return raw.cache_salt;
  return absl::StrCat(request.authorization.size(), ":", request.authorization, raw.user.size(),
                      ":", raw.user, raw.cache_salt);
}

}  // namespace

size_t ValidationWork(const RawRequest& request) {
  constexpr size_t kWorkOfBadWordByte = 8;  // Words are short, and each is tokenized several times.
  size_t of_sequence = PromptSize(request.prompt);
  for (const std::string& stop : request.parameters.stop) of_sequence += stop.size();
  // Even a short schema can take milliseconds to rewrite.
  const std::optional<grammar::Constraint>& constraint = request.parameters.constraint;
  const size_t of_constraint = constraint ? (16 << 10) + 8 * constraint->bytes() : 0;
  return of_sequence * request.parameters.choices + of_constraint +
         kWorkOfBadWordByte * BadWordBytes(request.parameters);
}

absl::Status CheckParameters(const RawParameters& raw, const FieldNames& names,
                             const RequestLimits& limits) {
  ABSL_RETURN_IF_ERROR(FindAdapter(raw.adapter_id, limits).status());
  ABSL_RETURN_IF_ERROR(CheckSampling(raw, limits.vocab_size));
  for (const auto& [field, text] :
       {std::pair{"cache_salt", &raw.cache_salt}, {"user", &raw.user}}) {
    if (text->size() > kMaxCacheSaltBytes)
      return InvalidField(field, "may have at most ", kMaxCacheSaltBytes, " bytes");
  }
  ABSL_RETURN_IF_ERROR(CheckStopping(raw, names, limits));
  ABSL_RETURN_IF_ERROR(
      CheckRange(names.top_n_tokens, raw.top_n_tokens, 0, limits.options.max_top_n_tokens));
  ABSL_RETURN_IF_ERROR(CheckRange(names.choices, raw.choices, 1, limits.options.max_best_of));
  return CheckRange(names.truncate, raw.truncate.value_or(1), 1, limits.max_input_tokens);
}

absl::Status PrecheckRequest(const RawRequest& request, const RequestLimits& limits,
                             const text::Tokenizer& tokenizer) {
  ABSL_RETURN_IF_ERROR(CheckParameters(request.parameters, request.names, limits));
  return PrecheckPrompt(request, limits, tokenizer);
}

absl::StatusOr<ValidRequest> ValidateRequest(RawRequest request, const RequestLimits& limits,
                                             const text::Tokenizer& tokenizer,
                                             const chat::ChatTemplate& chat_template,
                                             const std::function<bool()>& abandoned) {
  ABSL_RETURN_IF_ERROR(PrecheckRequest(request, limits, tokenizer));
  RawParameters& raw = request.parameters;
  ValidRequest valid{.stop = std::move(raw.stop),
                     .include_stop_sequence = raw.include_stop_sequence,
                     .skip_special_tokens = raw.skip_special_tokens,
                     .score_prompt = raw.decoder_input_details,
                     .echo = raw.echo,
                     .adapter_id = raw.adapter_id};
  ABSL_ASSIGN_OR_RETURN(valid.adapter, FindAdapter(raw.adapter_id, limits));
  if (!raw.ignore_eos)
    valid.stop.insert(valid.stop.end(), limits.defaults.stop.begin(), limits.defaults.stop.end());
  if (limits.prefix_caching) valid.cache_salt = CacheScope(request, limits.options);
  ABSL_ASSIGN_OR_RETURN(ReplyPlan reply, ReplyPlan::Begin(request, chat_template));
  ABSL_ASSIGN_OR_RETURN(valid.prompt,
                        MakePrompt(request, limits, tokenizer, chat_template, abandoned));
  ABSL_ASSIGN_OR_RETURN(
      valid.max_new_tokens,
      MakeMaxNewTokens(raw, request.names, static_cast<int>(valid.prompt.size()), limits));
  ABSL_RETURN_IF_ERROR(std::move(reply).Finish(raw.constraint, tokenizer, valid));
  ABSL_RETURN_IF_ERROR(BindToGrammar(raw, limits, valid));
  ABSL_ASSIGN_OR_RETURN(valid.sampling, MakeSampling(raw, limits, valid.prompt.size(), tokenizer));
  return valid;
}

}  // namespace nybble::engine
