#include "router/api/http/field_table.h"

#include <algorithm>
#include <array>
#include <deque>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/log/check.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "router/engine/knobs.h"

namespace nybble::http_api {
namespace {

// The values that leave a field off. Null always does.

bool Always(const Json& /*value*/) { return true; }
bool OnlyNull(const Json& /*value*/) { return false; }
bool IsTrue(const Json& value) { return value.is_boolean() && value.get<bool>(); }

bool IsText(const Json& value, std::string_view text) {
  return value.is_string() && value.get_ref<const std::string&>() == text;
}

bool IsBlank(const Json& value) {
  return value.is_boolean() ? !value.get<bool>() : value.empty() || IsText(value, "");
}

bool IsNegative(const Json& value) {
  return value.is_number() ? value.get<double>() < 0 : IsBlank(value);
}

template <int kNumber>
bool Is(const Json& value) {
  return value.is_number() ? value.get<double>() == kNumber : IsBlank(value);
}

template <int kNumber>
bool AtMost(const Json& value) {
  return value.is_number() ? value.get<double>() <= kNumber : IsBlank(value);
}

// An empty object switches these on: as a schema, it asks for any JSON.
bool IsBlankButNoObject(const Json& value) { return !value.is_object() && IsBlank(value); }

bool IsNoneOrAuto(const Json& value) {
  return IsBlank(value) || IsText(value, "none") || IsText(value, "auto");
}

bool IsLeft(const Json& value) { return IsBlank(value) || IsText(value, "left"); }
bool IsMedium(const Json& value) { return IsBlank(value) || IsText(value, "medium"); }

bool IsTextFormat(const Json& value) {
  return IsBlank(value) || (value.contains("type") && IsText(value["type"], "text"));
}

bool IsTextModality(const Json& value) {
  return IsBlank(value) || (value.is_array() && value.size() == 1 && IsText(value[0], "text"));
}

bool HasNoAdapterScale(const Json& value) {
  if (!value.is_array()) return IsBlank(value);
  return std::all_of(value.begin(), value.end(), [](const Json& adapter) {
    return adapter.contains("scale") && Is<0>(adapter["scale"]);
  });
}

// llama.cpp's `samplers` is a list of names or a string of letters. Front ends always send its
// default order, which says no more than leaving the field out. Nybble's own order passes too.
bool IsUsualSamplerOrder(const Json& value) {
  constexpr std::pair<std::string_view, char> kLetters[] = {
      {"top_k", 'k'}, {"typ_p", 'y'}, {"typical_p", 'y'},
      {"top_p", 'p'}, {"min_p", 'm'}, {"temperature", 't'}};
  std::string order = value.is_string() ? value.get<std::string>() : "";
  for (const Json& item : value) {
    for (const auto& [name, letter] : kLetters) {
      if (IsText(item, name)) order += letter;
    }
  }
  std::erase_if(order, [](char letter) { return !absl::StrContains("kypmt", letter); });
  return IsBlank(value) || order == "kypmt" || order == "tkpmy";
}

using OffTest = bool (*)(const Json&);

constexpr std::string_view kInBody = "it belongs in the request's body";
constexpr std::string_view kOnTgi = "it belongs to TGI's routes, such as /generate";
constexpr std::string_view kOnOpenAi = "it belongs in the body of OpenAI's routes";
constexpr std::string_view kOnChat = "it belongs in the body of /v1/chat/completions";
constexpr std::string_view kOnEmbeddings = "it belongs in the body of /v1/embeddings";
constexpr std::string_view kInMessage = "it belongs in a message";
constexpr std::string_view kInStreamOptions = "it belongs in `stream_options`";

constexpr FieldRule Works(std::string_view aliases, OffTest is_off = IsBlank,
                          std::string_view where = kInBody) {
  return {aliases, FieldSupport::kWorks, is_off, where};
}

constexpr FieldRule Refused(std::string_view names, std::string_view reason,
                            OffTest is_off = IsBlank) {
  return {names, FieldSupport::kRefused, is_off, reason};
}

constexpr FieldRule NoEffect(std::string_view names) {
  return {names, FieldSupport::kNoEffect, Always, ""};
}

// These only tune the refused fields above them, and must work or be refused once those work.
constexpr FieldRule Tuning(std::string_view names) { return NoEffect(names); }

constexpr std::string_view kOlderTools = "`tools`, `tool_choice` and `tool_calls` have replaced it";
constexpr std::string_view kAdapterByName = "choose one adapter by its name, in `adapter_id`";
constexpr std::string_view kNoSampler = "Nybble does not have this sampler";
constexpr std::string_view kNoSuchEnd = "only a length, a stop string or a token ends an answer";
constexpr std::string_view kNoSuchData = "Nybble's answers do not have this";

// To make a refused field work, give it a row of Works and read it in a route. The numbers of
// router/engine/knobs.cc work, and need a row here only for an alias.
constexpr auto kRules = std::to_array<FieldRule>({
    // The prompt.
    Works("inputs", IsBlank, kOnTgi),
    Works("prompt", IsBlank, "it belongs in the body of /v1/completions"),
    Works("messages", IsBlank, kOnChat),
    Works("add_generation_prompt", IsBlank, kOnChat),
    Works("continue_final_message", IsBlank, kOnChat),
    Works("chat_template_kwargs", IsBlank, kOnChat),
    Works("reasoning_effort", IsBlank, kOnChat),
    Works("add_special_tokens add_special", OnlyNull),
    Works("truncate truncate_prompt_tokens"),
    Works("truncation_side", IsLeft, "Nybble keeps the end of a prompt"),
    Refused("parse_special", "special tokens in a prompt always count", IsTrue),
    Refused("input_ids", "send token ids as the `prompt` of /v1/completions"),
    Refused("suffix input_prefix input_suffix input_extra",
            "put the model's fill-in tokens into the prompt"),
    Refused("chat_template generation_prompt", "the server's --chat-template sets it"),
    Refused("documents system_prompt task",
            "put it into a message, or into `chat_template_kwargs`"),
    Refused("verbosity", "ask for it in a message", IsMedium),
    Refused("session_params", "Nybble keeps no sessions; send the whole prompt"),

    // Messages and their parts. Elsewhere, clients use `name` and `type` for ends of their own.
    Works("role", IsBlank, kInMessage),
    Works("content", IsBlank, kInMessage),
    Works("name", Always),
    Works("refusal", IsBlank, kInMessage),
    Works("reasoning_content reasoning", IsBlank,
          "it belongs in a message, and a chat's body takes `reasoning_effort`"),
    Works("tool_call_id", IsBlank, kInMessage),
    Works("type", Always),
    Works("text", IsBlank, "it belongs in a part of a message's `content`"),
    Refused("prefix", "set `continue_final_message`"),
    NoEffect("annotations phase"),

    // Objects of further fields.
    Works("parameters", IsBlank, kOnTgi),
    Works("stream_options", IsBlank, kOnOpenAi),
    Refused("sampling_params extra_body", "put its members into the body itself"),

    // Sampling.
    Works("do_sample", OnlyNull),
    Works("model_defaults", OnlyNull),
    Works("model_defaults_except"),
    Works("repetition_penalty repeat_penalty", Is<1>),
    Works("repeat_last_n", IsNegative),
    Works("seed sampling_seed", Is<-1>),
    Works("logit_bias"),
    Works("allowed_token_ids"),
    Works("bad_words"),
    Works("bad_words_ids"),
    Works("n n_cmpl", Is<1>, kOnOpenAi),
    Works("best_of", Is<1>),
    Refused("use_beam_search", "Nybble has no beam search"),
    Tuning("length_penalty early_stopping"),
    Refused("mirostat dry_multiplier", kNoSampler, Is<0>),
    Tuning("mirostat_tau mirostat_eta dry_base dry_allowed_length dry_penalty_last_n "
           "dry_sequence_breakers penalize_nl"),
    Refused("dynatemp_range xtc_probability top_n_sigma", kNoSampler, AtMost<0>),
    Tuning("dynatemp_exponent xtc_threshold"),
    Refused("adaptive_target", kNoSampler, IsNegative),
    Tuning("adaptive_decay"),
    Refused("tfs_z", kNoSampler, Is<1>),
    Refused("min_keep", "a filter may leave a single token", AtMost<1>),
    Refused("samplers", "the order of Nybble's samplers is fixed", IsUsualSamplerOrder),
    Refused("logits_processors custom_logit_processor custom_params vllm_xargs",
            "Nybble has no plug-ins"),
    Refused("watermark watermarking", "Nybble adds no watermark"),

    // The end of an answer.
    Works("max_new_tokens max_tokens n_predict", Is<-1>),
    Works("max_completion_tokens", Is<-1>),
    Works("min_new_tokens min_tokens", Is<0>),
    Works("stop stop_sequences"),
    Works("stop_token_ids"),
    Works("ignore_eos"),
    Refused("stop_regex repetition_detection", kNoSuchEnd),
    Refused("n_indent t_max_predict_ms", kNoSuchEnd, AtMost<0>),
    NoEffect("n_keep n_discard"),  // They tune a shift of the context, which never happens.

    // What the answer holds.
    Works("stream", IsBlank,
          "it belongs in the body of / or OpenAI's routes; or use /generate_stream"),
    Works("include_usage", IsBlank, kInStreamOptions),
    Works("continuous_usage_stats", IsBlank, kInStreamOptions),
    Works("echo return_full_text", IsBlank, "it belongs to /v1/completions and TGI's routes"),
    Works("include_stop_sequence include_stop_str_in_output no_stop_trim"),
    Works("skip_special_tokens", IsTrue),
    Works("logprobs return_logprob", IsBlank, "TGI's routes have `details` for it"),
    Works("top_n_tokens top_logprobs n_probs top_logprobs_num", Is<0>),
    Works("details", IsBlank, kOnTgi),
    Works("decoder_input_details", IsBlank, kOnTgi),
    Refused("prompt_logprobs", "set `echo` and `logprobs` on /v1/completions"),
    Refused("logprob_start_len", "set `echo` and `logprobs` on /v1/completions", IsNegative),
    Refused("post_sampling_probs", "log-probabilities are the model's own"),
    Refused("logprob_token_ids token_ids_logprob return_tokens return_token_ids "
            "return_tokens_as_token_ids return_prompt_token_ids return_input_ids_in_sglext "
            "return_output_ids_in_sglext return_prompt_text return_hidden_states "
            "return_routed_experts return_sampling_mask return_entropy return_bytes "
            "return_meta_info return_flat_raw_output_top_logprobs response_fields",
            kNoSuchData),
    Tuning("routed_experts_prompt_start routed_experts_start_len sampling_logprobs_mode "
           "return_flat_raw_top_logprobs_b64 return_text_in_logprobs"),
    Refused("detokenize", "an answer always has its text", IsTrue),
    Refused("moderation", "Nybble moderates nothing"),
    NoEffect("spaces_between_special_tokens"),  // No tokenizer that Nybble reads adds any.

    // Embeddings.
    Works("input", IsBlank, "it belongs in the body of /v1/embeddings or /v1/responses"),
    Works("dimensions", IsBlank, kOnEmbeddings),
    Works("encoding_format", IsBlank, kOnEmbeddings),
    Refused("normalize use_activation", "the model's own files decide it", OnlyNull),
    Refused("embed_dtype endianness", "an embedding is little-endian float32"),
    Refused("prompt_name", "put the model's instruction before each text"),

    // Who shares cached prefixes.
    Works("cache_salt"),
    Works("extra_key"),
    Works("user"),
    Works("safety_identifier"),

    // Grammars.
    Works("response_format", IsTextFormat),
    Works("json_schema guided_json", IsBlankButNoObject),
    Works("regex guided_regex"),
    Works("grammar ebnf guided_grammar"),
    Works("guided_choice"),
    Works("structured_outputs"),
    Refused("structural_tag grammar_lazy grammar_triggers preserved_tokens",
            "a grammar binds the whole answer; for calls within text, use `tools`"),
    Refused("guided_whitespace_pattern", "JSON's white space is one character at most"),
    NoEffect("grammar_type guided_decoding_backend"),

    // Tools.
    Works("tools", IsBlank, kOnChat),
    Works("tool_choice", IsNoneOrAuto, kOnChat),
    Works("tool_calls", IsBlank, kInMessage),
    Works("parallel_tool_calls", Always),  // Like the next, it does nothing without tools.
    Works("tool_prompt", Always),
    Refused("functions", kOlderTools),
    Refused("function_call", kOlderTools, IsNoneOrAuto),
    Refused("web_search_options", "Nybble runs no tools itself", IsBlankButNoObject),
    NoEffect("parse_tool_calls chat_format chat_parser"),  // The server knows its model's format.

    // Reasoning apart from the text.
    Works("reasoning_format", IsNoneOrAuto, kOnChat),
    Works("include_reasoning", IsTrue, kOnChat),
    Works("separate_reasoning", Always),
    Works("thinking_token_budget thinking_budget_tokens reasoning_budget_tokens", IsNegative,
          kOnChat),
    Works("reasoning_budget_message", Always),
    // These pace a stream, or give markers that the server knows.
    NoEffect("stream_reasoning thinking_forced_open reasoning_control reasoning_budget_start_tag "
             "reasoning_budget_end_tag reasoning_budget_end_tags"),

    // Adapters.
    Works("adapter_id lora_path"),
    Works("model", Always),  // See ChooseModel.
    Refused("lora_id", kAdapterByName),
    Refused("lora", kAdapterByName, HasNoAdapterScale),

    // Other media.
    Refused("modalities", kOnlyText, IsTextModality),
    Refused("audio images image_url audio_url video_url input_audio image_data audio_data "
            "video_data multimodal_data prompt_embeds input_embeds image_embeds",
            kOnlyText),
    Tuning("mm_processor_kwargs media_io_kwargs images_config video_config max_dynamic_patch "
           "min_dynamic_patch use_audio_in_video return_mm_kwargs"),

    // Labels, and hints for caches, schedulers and routers.
    NoEffect("metadata store service_tier request_id rid session_id conversation_id custom_labels "
             "log_metrics no_logs priority prediction id_slot cache_prompt n_cache_reuse "
             "cache_control prompt_cache_key prompt_cache_options prompt_cache_retention "
             "prompt_cache_breakpoint kv_transfer_params ec_transfer_params bootstrap_host "
             "bootstrap_port bootstrap_room bootstrap_pair_key data_parallel_rank routed_dp_rank "
             "disagg_prefill_dp_rank disagg_local_prefill backend_sampling speculative.n_min "
             "speculative.n_max speculative.p_min t_max_prompt_ms"),
    // The pacing of a stream, and other servers' reports on themselves.
    NoEffect("stream_interval sse_ping_interval include_obfuscation verbose timings_per_token "
             "return_progress return_cached_tokens_details return_spec_tokens_details "
             "return_token_offsets"),
});

struct Index {
  Index() {
    for (const FieldRule& rule : kRules) Add(rule);
    for (const engine::Knob& knob : engine::Knobs()) {
      if (!fields.contains(knob.name)) Add(knob_rules.emplace_back(Works(knob.name)));
    }
  }

  void Add(const FieldRule& rule) {
    for (const std::string_view name : absl::StrSplit(rule.names, ' ')) {
      CHECK(fields.try_emplace(name, KnownField{name, &rule}).second) << name << " has two rows";
    }
  }

  std::deque<FieldRule> knob_rules;
  absl::flat_hash_map<std::string_view, KnownField> fields;
};

}  // namespace

const KnownField* FindField(std::string_view name) {
  static const Index& index = *new Index;
  const auto found = index.fields.find(name);
  return found == index.fields.end() ? nullptr : &found->second;
}

}  // namespace nybble::http_api
