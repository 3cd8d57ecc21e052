#include "messages.h"

#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "utf8_validity.h"

namespace nybble {
inline namespace sdk {
namespace {

// Lets text through, and remembers the first field that is not UTF-8.
struct TextCheck {
  absl::Status status;

  std::string operator()(std::string_view field, std::string text) {
    if (!utf8_range::IsStructurallyValid(text)) {
      status.Update(absl::InvalidArgumentError(absl::StrCat("`", field, "` is not valid UTF-8")));
    }
    return text;
  }
};

template <typename Request>
void WriteTextOrChat(const Prompt& prompt, TextCheck& check, Request& request) {
  if (const auto* text = std::get_if<std::string>(&prompt)) {
    request.set_inputs(check("inputs", *text));
  } else if (const auto* chat = std::get_if<Chat>(&prompt)) {
    v1::Chat& message = *request.mutable_chat();
    for (const auto& [role, content] : chat->messages) {
      v1::Message& turn = *message.add_messages();
      turn.set_role(check("messages", role));
      turn.set_content(check("messages", content));
    }
    if (chat->add_generation_prompt)
      message.set_add_generation_prompt(*chat->add_generation_prompt);
    message.set_continue_final_message(chat->continue_final_message);
    message.set_chat_template_kwargs(check("chat_template_kwargs", chat->chat_template_kwargs));
  }
}

void WriteParameters(const Parameters& given, TextCheck& check, v1::Parameters& message) {
  if (given.max_new_tokens) message.set_max_new_tokens(*given.max_new_tokens);
  message.set_min_new_tokens(given.min_new_tokens);
  message.set_do_sample(given.do_sample);
  if (given.temperature) message.set_temperature(*given.temperature);
  message.set_top_k(given.top_k);
  if (given.top_p) message.set_top_p(*given.top_p);
  if (given.typical_p) message.set_typical_p(*given.typical_p);
  if (given.repetition_penalty) message.set_repetition_penalty(*given.repetition_penalty);
  message.set_frequency_penalty(given.frequency_penalty);
  message.set_presence_penalty(given.presence_penalty);
  for (const auto& [id, bias] : given.logit_bias) (*message.mutable_logit_bias())[id] = bias;
  if (given.seed) message.set_seed(*given.seed);
  for (const std::string& stop : given.stop) message.add_stop(check("stop", stop));
  message.set_include_stop_sequence(given.include_stop_sequence);
  for (const int32_t id : given.stop_token_ids) message.add_stop_token_ids(id);
  message.set_ignore_eos(given.ignore_eos);
  if (given.truncate) message.set_truncate(*given.truncate);
  message.set_top_n_tokens(given.top_n_tokens);
  message.set_decoder_input_details(given.decoder_input_details);
  message.set_cache_salt(check("cache_salt", given.cache_salt));
  message.set_user(check("user", given.user));
  message.set_adapter_id(check("adapter_id", given.adapter_id));
  if (given.min_p) message.set_min_p(*given.min_p);
  if (given.no_repeat_ngram_size) message.set_no_repeat_ngram_size(*given.no_repeat_ngram_size);
  for (const int32_t id : given.allowed_token_ids) message.add_allowed_token_ids(id);
  for (const std::string& word : given.bad_words) message.add_bad_words(check("bad_words", word));
  if (given.epsilon_cutoff) message.set_epsilon_cutoff(*given.epsilon_cutoff);
  if (given.eta_cutoff) message.set_eta_cutoff(*given.eta_cutoff);
  message.set_model_defaults(given.model_defaults);
  for (const std::string& name : given.model_defaults_except)
    message.add_model_defaults_except(check("model_defaults_except", name));
  if (!given.skip_special_tokens) message.set_skip_special_tokens(false);
}

Token ReadToken(const v1::Token& message) {
  return {.id = message.id(),
          .text = message.text(),
          .logprob = message.has_logprob() ? std::optional(message.logprob()) : std::nullopt,
          .special = message.special()};
}

std::vector<Token> ReadTokens(const google::protobuf::RepeatedPtrField<v1::Token>& messages) {
  std::vector<Token> tokens;
  tokens.reserve(messages.size());
  for (const v1::Token& message : messages) tokens.push_back(ReadToken(message));
  return tokens;
}

FinishReason ReadReason(v1::FinishReason reason) {
  switch (reason) {
    case v1::FINISH_REASON_LENGTH:
      return FinishReason::kLength;
    case v1::FINISH_REASON_EOS_TOKEN:
      return FinishReason::kEosToken;
    case v1::FINISH_REASON_STOP_SEQUENCE:
      return FinishReason::kStopSequence;
    default:
      return FinishReason::kUnknown;
  }
}

Response ReadResponse(const std::string& text, const v1::Details& details) {
  Response response{.text = text,
                    .finish_reason = ReadReason(details.finish_reason()),
                    .generated_tokens = details.generated_tokens(),
                    .input_length = details.input_length(),
                    .seed = details.has_seed() ? std::optional(details.seed()) : std::nullopt,
                    .prefill = ReadTokens(details.prefill()),
                    .tokens = ReadTokens(details.tokens()),
                    .cached_tokens = details.cached_tokens()};
  for (const v1::TopTokens& top : details.top_tokens()) {
    response.top_tokens.push_back(ReadTokens(top.tokens()));
  }
  return response;
}

}  // namespace

absl::StatusOr<v1::GenerateRequest> MakeGenerateRequest(const Prompt& prompt,
                                                        const Parameters& parameters) {
  TextCheck check;
  v1::GenerateRequest request;
  WriteTextOrChat(prompt, check, request);
  if (const auto* ids = std::get_if<TokenIds>(&prompt)) {
    request.mutable_input_ids()->mutable_ids()->Assign(ids->begin(), ids->end());
  }
  WriteParameters(parameters, check, *request.mutable_parameters());
  if (!check.status.ok()) return check.status;
  return request;
}

absl::StatusOr<v1::TokenizeRequest> MakeTokenizeRequest(const Prompt& prompt,
                                                        std::optional<bool> add_special_tokens) {
  if (std::holds_alternative<TokenIds>(prompt)) {
    return absl::InvalidArgumentError("Tokenize takes text or a chat, not token ids");
  }
  TextCheck check;
  v1::TokenizeRequest request;
  WriteTextOrChat(prompt, check, request);
  if (add_special_tokens) request.set_add_special_tokens(*add_special_tokens);
  if (!check.status.ok()) return check.status;
  return request;
}

Response FromMessage(const v1::GenerateResponse& message) {
  return ReadResponse(message.generated_text(), message.details());
}

Chunk FromMessage(const v1::GenerateStreamResponse& message) {
  Chunk chunk{.text = message.text(),
              .index = message.index(),
              .token = ReadToken(message.token()),
              .top_tokens = ReadTokens(message.top_tokens())};
  if (message.has_details()) {
    chunk.response = ReadResponse(message.generated_text(), message.details());
  }
  return chunk;
}

Tokenization FromMessage(const v1::TokenizeResponse& message) {
  return {.tokens = ReadTokens(message.tokens()), .templated_text = message.templated_text()};
}

Info FromMessage(const v1::InfoResponse& message) {
  const v1::Load& load = message.load();
  Info info{.model_id = message.model_id(),
            .model_sha = message.model_sha(),
            .model_type = message.model_type(),
            .vocab_size = message.vocab_size(),
            .eos_token_ids = {message.eos_token_ids().begin(), message.eos_token_ids().end()},
            .version = message.version(),
            .has_chat_template = message.has_chat_template(),
            .max_input_tokens = message.max_input_tokens(),
            .max_total_tokens = message.max_total_tokens(),
            .max_concurrent_requests = message.max_concurrent_requests(),
            .max_batch_prefill_tokens = message.max_batch_prefill_tokens(),
            .max_stop_sequences = message.max_stop_sequences(),
            .max_top_n_tokens = message.max_top_n_tokens(),
            .weight_format = message.weight_format(),
            .head_format = message.head_format(),
            .kv_cache_dtype = message.kv_cache_dtype(),
            .kv_cache_tokens = message.kv_cache_tokens(),
            .load = {.queued_requests = load.queued_requests(),
                     .running_requests = load.running_requests(),
                     .kv_pages_used = load.kv_pages_used(),
                     .kv_pages_total = load.kv_pages_total(),
                     .preemptions = load.preemptions(),
                     .steps = load.steps(),
                     .kv_pages_cached = load.kv_pages_cached(),
                     .kv_host_pages_used = load.kv_host_pages_used(),
                     .kv_host_pages_total = load.kv_host_pages_total(),
                     .cached_tokens = load.cached_tokens()},
            .adapter_ids = {message.adapter_ids().begin(), message.adapter_ids().end()}};
  for (const v1::ShardInfo& shard : message.shards()) {
    info.shards.push_back({.device = shard.device(),
                           .weight_bytes = shard.weight_bytes(),
                           .kv_cache_bytes = shard.kv_cache_bytes(),
                           .workspace_bytes = shard.workspace_bytes(),
                           .kv_host_bytes = shard.kv_host_bytes()});
  }
  return info;
}

}  // namespace sdk
}  // namespace nybble
