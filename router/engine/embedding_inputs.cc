#include "router/engine/embedding_inputs.h"

#include <algorithm>
#include <span>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "router/engine/field_checks.h"
#include "router/engine/request_size.h"
#include "router/engine/validation.h"

namespace nybble::engine {
namespace {

// A model that pools the last token was trained to find its closing tokens there.
void KeepStart(size_t count, std::span<const TokenId> closing, std::vector<TokenId>& ids) {
  if (ids.size() <= count) return;
  const bool closes =
      closing.size() < count && std::ranges::equal(closing, std::span(ids).last(closing.size()));
  ids.resize(count);
  if (closes) std::ranges::copy(closing, std::span(ids).last(closing.size()).begin());
  ids.shrink_to_fit();
}

// An input has the checks, the errors and the cache scope of a prompt for one token.
RawRequest AsPrompt(EmbeddingInput input, std::string_view field, const EmbedRequest& request,
                    const Pooling& pooling) {
  RawRequest raw{.parameters = {.max_new_tokens = 1,
                                .cache_salt = request.cache_salt,
                                .user = request.user,
                                .adapter_id = request.adapter_id},
                 .names = {.inputs = field, .input_ids = field, .truncate = request.truncate_field},
                 .add_special_tokens = request.add_special_tokens,
                 .authorization = request.authorization};
  if (auto* text = std::get_if<std::string>(&input)) {
    raw.prompt = text->empty() ? "" : pooling.default_prompt + *text;
  } else {
    raw.prompt = std::get<std::vector<TokenId>>(std::move(input));
  }
  return raw;
}

}  // namespace

absl::Status PrecheckEmbedding(const EmbedRequest& request, const RequestLimits& limits) {
  if (!limits.pooling) {
    return absl::InvalidArgumentError(
        "This model makes no embeddings: it has no modules.json that names a pooling module. Serve "
        "an embedding model, such as Qwen/Qwen3-Embedding-0.6B");
  }
  const std::string_view field = request.inputs_field;
  if (request.inputs.empty()) return InvalidField(field, "must not be empty");
  ABSL_RETURN_IF_ERROR(CheckCount(field, request.inputs.size(), kMaxEmbeddingInputs));
  const int dimensions = request.dimensions.value_or(limits.pooling->dimensions);
  ABSL_RETURN_IF_ERROR(CheckRange("dimensions", dimensions, 1, limits.pooling->dimensions));
  ABSL_RETURN_IF_ERROR(CheckCount(field, request.inputs.size(), kMaxEmbeddingNumbers / dimensions));
  if (request.truncate == EmbedRequest::kTruncateToFit) return absl::OkStatus();
  return CheckRange(request.truncate_field, request.truncate.value_or(1), 1,
                    limits.max_input_tokens);
}

size_t InputBytes(const EmbedRequest& request) {
  size_t bytes = 0;
  for (const EmbeddingInput& input : request.inputs) {
    bytes += std::visit([](const auto& items) { return std::span(items).size_bytes(); }, input);
  }
  return bytes;
}

absl::StatusOr<std::vector<scheduler::SequenceRequest>> MakeEmbeddingSequences(
    EmbedRequest request, const RequestLimits& limits, const text::Tokenizer& tokenizer,
    const std::function<bool()>& abandoned) {
  const Pooling& pooling = *limits.pooling;  // NOLINT(bugprone-unchecked-optional-access)
  RequestLimits before_truncating = limits;
  if (request.truncate) {
    before_truncating.max_input_tokens = kMaxPromptTokensInAll;
    before_truncating.max_total_tokens = kMaxPromptTokensInAll + 1;
  }
  const int keep = request.truncate > 0 ? request.truncate.value_or(0) : limits.max_input_tokens;

  std::vector<scheduler::SequenceRequest> sequences;
  int64_t tokens = 0;
  for (EmbeddingInput& input : request.inputs) {
    if (abandoned()) return absl::CancelledError();
    std::string field(request.inputs_field);
    if (request.inputs.size() > 1) absl::StrAppend(&field, "[", sequences.size(), "]");
    ABSL_ASSIGN_OR_RETURN(ValidRequest valid,
                          ValidateRequest(AsPrompt(std::move(input), field, request, pooling),
                                          before_truncating, tokenizer, {}, abandoned));
    KeepStart(keep, tokenizer.suffix(), valid.prompt);
    tokens += std::ssize(valid.prompt);
    if (tokens > kMaxPromptTokensInAll) {
      return InvalidField(request.inputs_field, "may have at most ", kMaxPromptTokensInAll,
                          " tokens in all");
    }
    // The last row is scored in any case, as the one that would yield a first token.
    sequences.push_back({.prompt = std::move(valid.prompt),
                         .score_prompt = pooling.mode != Pooling::Mode::kLastToken,
                         .cache_salt = std::move(valid.cache_salt),
                         .adapter = valid.adapter});
  }
  return sequences;
}

}  // namespace nybble::engine
