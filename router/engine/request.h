// A generation request, as any transport receives it and after validation.
#ifndef NYBBLE_ROUTER_ENGINE_REQUEST_H_
#define NYBBLE_ROUTER_ENGINE_REQUEST_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "common/base/token_id.h"
#include "common/protocol/sampling.h"
#include "common/protocol/step.h"
#include "router/engine/knobs.h"
#include "router/text/chat/chat.h"
#include "router/text/grammar/constraint.h"

namespace nybble::parsers {
struct ReplySpec;
}  // namespace nybble::parsers

namespace nybble::engine {

// Unchecked. proto/nybble/v1/generation.proto documents the fields.
struct RawParameters {
  std::optional<int> max_new_tokens;
  int min_new_tokens = 0;

  bool do_sample = false;
  KnobValues knobs;
  bool model_defaults = false;
  std::vector<std::string> model_defaults_except;
  std::vector<TokenBias> logit_bias;
  std::vector<TokenId> allowed_token_ids;
  std::vector<std::string> bad_words;
  std::optional<uint64_t> seed;
  std::optional<grammar::Constraint> constraint;

  std::vector<std::string> stop;
  bool include_stop_sequence = false;
  std::vector<TokenId> stop_token_ids;
  bool ignore_eos = false;
  bool skip_special_tokens = true;

  std::optional<int> truncate;
  int top_n_tokens = 0;
  bool decoder_input_details = false;
  std::string cache_salt;
  std::string user;
  std::string adapter_id;

  // Only HTTP has these.
  bool samples_by_default = false;  // As `do_sample`, but the model's defaults outrank it.
  std::vector<std::vector<TokenId>> bad_words_ids;
  bool truncates_to_fit = false;     // Keeps as much of the prompt as leaves room for the output.
  bool allows_empty_prompt = false;  // It is then the model's BOS, if there is one.
  int choices = 1;                   // Sequences for the prompt.
  std::optional<int> usual_new_tokens;  // Without `max_new_tokens`: this many, if they fit.
  bool echo = false;  // The prompt's tokens come with the first event, in place of the summary.
};

// How the client spells the fields that protocols name differently, for errors.
struct FieldNames {
  std::string_view inputs = "inputs";
  std::string_view input_ids = "input_ids";
  std::string_view messages = "messages";
  std::string_view max_new_tokens = "max_new_tokens";
  std::string_view min_new_tokens = "min_new_tokens";
  std::string_view truncate = "truncate";
  std::string_view top_n_tokens = "top_n_tokens";
  std::string_view choices = "best_of";
};

using Prompt = std::variant<std::string, std::vector<TokenId>, chat::Chat>;

struct RawRequest {
  Prompt prompt;
  RawParameters parameters;
  FieldNames names;
  std::optional<bool> add_special_tokens;  // Default: to text, but not to a chat.
  std::string authorization;  // The call's header, checked or not. It scopes the prefix cache.
};

struct TokenizeRequest {
  Prompt prompt;                           // Text or a chat.
  std::optional<bool> add_special_tokens;  // Default: unless it is a chat.
  bool with_spans = false;
};

// Within every limit, with every default filled in.
struct ValidRequest {
  std::vector<TokenId> prompt;
  int max_new_tokens = 1;
  SamplingParams sampling;  // Its stop tokens include the model's EOS ids, unless ignored.
  std::vector<std::string> stop;
  bool include_stop_sequence = false;
  bool skip_special_tokens = true;
  bool score_prompt = false;
  bool echo = false;
  // Only requests in which this is equal share pages. Unset without prefix caching.
  std::optional<std::string> cache_salt;
  int32_t adapter = kNoAdapter;
  std::string adapter_id;  // Its name, for the log.
  // How to take a chat's answer apart into reasoning, text and calls. Null if it is all text.
  std::shared_ptr<const parsers::ReplySpec> reply;
  // A chat's format sets this, around any RawParameters::constraint. Where it does not,
  // ValidateRequest makes it of that constraint alone.
  std::optional<grammar::Grammar> grammar;
};

}  // namespace nybble::engine

#endif  // NYBBLE_ROUTER_ENGINE_REQUEST_H_
