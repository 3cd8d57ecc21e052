#include "router/api/grpc/messages.h"

#include <span>
#include <utility>

#include "router/engine/output_decoder.h"

namespace nybble::grpc_api {
namespace {

using TokenList = google::protobuf::RepeatedPtrField<v1::Token>;

engine::KnobValues ReadKnobs(const v1::Parameters& message) {
  engine::KnobValues values;
  const google::protobuf::Reflection& fields = *v1::Parameters::GetReflection();
  for (const engine::Knob& knob : engine::Knobs()) {
    const auto* field = v1::Parameters::descriptor()->FindFieldByName(knob.name);
    if (!fields.HasField(message, field)) continue;
    values.emplace(knob.name, knob.is_whole() ? fields.GetInt32(message, field)
                                              : double{fields.GetFloat(message, field)});
  }
  if (message.top_k() == -1) values["top_k"] = 0;  // As other servers spell "off".
  return values;
}

engine::RawParameters ReadParameters(const v1::Parameters& message) {
  engine::RawParameters raw{
      .min_new_tokens = message.min_new_tokens(),
      .do_sample = message.do_sample() || message.has_temperature(),
      .knobs = ReadKnobs(message),
      .model_defaults = message.model_defaults(),
      .model_defaults_except = {message.model_defaults_except().begin(),
                                message.model_defaults_except().end()},
      .allowed_token_ids = {message.allowed_token_ids().begin(), message.allowed_token_ids().end()},
      .bad_words = {message.bad_words().begin(), message.bad_words().end()},
      .stop = {message.stop().begin(), message.stop().end()},
      .include_stop_sequence = message.include_stop_sequence(),
      .stop_token_ids = {message.stop_token_ids().begin(), message.stop_token_ids().end()},
      .ignore_eos = message.ignore_eos(),
      .skip_special_tokens = !message.has_skip_special_tokens() || message.skip_special_tokens(),
      .top_n_tokens = message.top_n_tokens(),
      .decoder_input_details = message.decoder_input_details(),
      .cache_salt = message.cache_salt(),
      .user = message.user(),
      .adapter_id = message.adapter_id(),
  };
  if (message.has_max_new_tokens()) raw.max_new_tokens = message.max_new_tokens();
  if (message.has_seed()) raw.seed = message.seed();
  if (message.has_truncate()) raw.truncate = message.truncate();
  for (const auto& [id, bias] : message.logit_bias()) raw.logit_bias.push_back({id, bias});
  return raw;
}

chat::Chat ReadChat(const v1::Chat& message) {
  chat::Chat chat{.continue_final_message = message.continue_final_message(),
                  .chat_template_kwargs = message.chat_template_kwargs()};
  if (message.has_add_generation_prompt())
    chat.add_generation_prompt = message.add_generation_prompt();
  for (const v1::Message& turn : message.messages()) {
    chat.messages.push_back({.role = turn.role(), .content = turn.content()});
  }
  return chat;
}

void WriteToken(engine::TextToken token, v1::Token& message) {
  message.set_id(token.id);
  message.set_text(std::move(token.text));
  if (token.logprob) message.set_logprob(*token.logprob);
  message.set_special(token.special);
}

void WriteAlternatives(std::span<const TokenLogprob> top, const text::Tokenizer& tokenizer,
                       TokenList& list) {
  for (const TokenLogprob& token : top) {
    WriteToken(engine::DescribeAlternative(tokenizer, token), *list.Add());
  }
}

v1::FinishReason ToProto(engine::FinishReason reason) {
  switch (reason) {
    case engine::FinishReason::kLength:
      return v1::FINISH_REASON_LENGTH;
    case engine::FinishReason::kEosToken:
      return v1::FINISH_REASON_EOS_TOKEN;
    case engine::FinishReason::kStopSequence:
      return v1::FINISH_REASON_STOP_SEQUENCE;
  }
  return v1::FINISH_REASON_UNSPECIFIED;
}

template <typename Message>
void WriteSummary(engine::GenerationSummary summary, Message& message) {
  message.set_generated_text(std::move(summary.generated_text));
  v1::Details& details = *message.mutable_details();
  details.set_finish_reason(ToProto(summary.finish_reason));
  details.set_generated_tokens(summary.generated_tokens);
  details.set_input_length(summary.input_length);
  details.set_cached_tokens(summary.cached_tokens);
  if (summary.seed) details.set_seed(*summary.seed);
  for (engine::TextToken& token : summary.prefill)
    WriteToken(std::move(token), *details.add_prefill());
}

void WriteShard(const ShardDescription& shard, v1::ShardInfo& message) {
  message.set_device(shard.device);
  message.set_weight_bytes(shard.weight_bytes);
  message.set_kv_cache_bytes(shard.cache_bytes);
  message.set_workspace_bytes(shard.workspace_bytes);
  message.set_kv_host_bytes(shard.host_cache_bytes);
}

void WriteLoad(const scheduler::SchedulerLoad& load, v1::Load& message) {
  message.set_queued_requests(load.queued);
  message.set_running_requests(load.running);
  message.set_kv_pages_used(load.used_pages);
  message.set_kv_pages_total(load.total_pages);
  message.set_kv_pages_cached(load.cached_pages);
  message.set_kv_host_pages_used(load.used_host_pages);
  message.set_kv_host_pages_total(load.total_host_pages);
  message.set_cached_tokens(load.cached_tokens);
  message.set_preemptions(load.preemptions);
  message.set_steps(load.steps);
}

}  // namespace

engine::RawRequest ReadRequest(const v1::GenerateRequest& message) {
  engine::RawRequest request{.parameters = ReadParameters(message.parameters())};
  if (message.has_input_ids()) {
    const auto& ids = message.input_ids().ids();
    request.prompt = std::vector<TokenId>(ids.begin(), ids.end());
  } else if (message.has_chat()) {
    request.prompt = ReadChat(message.chat());
  } else {
    request.prompt = message.inputs();
  }
  return request;
}

engine::TokenizeRequest ReadRequest(const v1::TokenizeRequest& message) {
  engine::TokenizeRequest request{.prompt = message.inputs()};
  if (message.has_chat()) request.prompt = ReadChat(message.chat());
  if (message.has_add_special_tokens()) request.add_special_tokens = message.add_special_tokens();
  return request;
}

void AppendEvent(engine::TokenEvent event, const text::Tokenizer& tokenizer,
                 v1::GenerateResponse& message) {
  v1::Details& details = *message.mutable_details();
  WriteToken(std::move(event.token), *details.add_tokens());
  if (!event.top.empty()) {
    WriteAlternatives(event.top, tokenizer, *details.add_top_tokens()->mutable_tokens());
  }
  if (event.summary) WriteSummary(std::move(*event.summary), message);
}

void WriteEvent(engine::TokenEvent event, const text::Tokenizer& tokenizer,
                v1::GenerateStreamResponse& message) {
  message.set_text(std::move(event.text));
  message.set_index(event.index);
  WriteToken(std::move(event.token), *message.mutable_token());
  WriteAlternatives(event.top, tokenizer, *message.mutable_top_tokens());
  if (event.summary) WriteSummary(std::move(*event.summary), message);
}

void WriteTokens(std::vector<engine::TextToken> tokens, v1::TokenizeResponse& message) {
  for (engine::TextToken& token : tokens) WriteToken(std::move(token), *message.add_tokens());
}

void WriteInfo(const engine::ServerInfo& info, const scheduler::SchedulerLoad& load,
               v1::InfoResponse& message) {
  message.set_model_id(info.model_id);
  message.set_model_sha(info.model_commit);
  message.set_model_type(info.model_type);
  message.set_vocab_size(info.limits.vocab_size);
  for (const TokenId id : info.limits.eos_token_ids) message.add_eos_token_ids(id);
  message.set_version(info.version);
  message.set_has_chat_template(info.has_chat_template);
  for (const std::string& id : info.limits.adapter_ids) message.add_adapter_ids(id);

  message.set_max_input_tokens(info.limits.max_input_tokens);
  message.set_max_total_tokens(info.limits.max_total_tokens);
  message.set_max_concurrent_requests(info.max_concurrent_requests);
  message.set_max_batch_prefill_tokens(info.max_batch_prefill_tokens);
  message.set_max_stop_sequences(info.limits.options.max_stop_sequences);
  message.set_max_top_n_tokens(info.limits.options.max_top_n_tokens);

  message.set_weight_format(info.shards.front().weight_format);
  message.set_head_format(info.shards.front().head_format);
  message.set_kv_cache_dtype(info.shards.front().cache_format);
  message.set_kv_cache_tokens(info.capacity.CacheTokens());
  for (const ShardDescription& shard : info.shards) WriteShard(shard, *message.add_shards());
  WriteLoad(load, *message.mutable_load());
}

}  // namespace nybble::grpc_api
