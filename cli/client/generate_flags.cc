#include "cli/client/generate_flags.h"

#include <cmath>
#include <cstdint>
#include <fstream>
#include <functional>
#include <optional>
#include <type_traits>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "cli/client/prompt.h"
#include "common/base/printable.h"
#include "common/launch/flag_values.h"

namespace nybble::cli {
namespace {

template <typename Number>
bool Parse(std::string_view text, Number& value) {
  if constexpr (std::is_floating_point_v<Number>) {
    return absl::SimpleAtof(text, &value) && std::isfinite(value);
  } else {
    return absl::SimpleAtoi(text, &value);
  }
}

template <typename Number>
launch::FlagValue NumberValue(std::function<bool(std::string_view)> store) {
  if (std::is_floating_point_v<Number>) return {"X", "a number", std::move(store)};
  return {
      "N",
      std::is_signed_v<Number> ? "a whole number below 2^31" : "a whole number from 0 to 2^64 - 1",
      std::move(store)};
}

template <typename Number>
launch::FlagValue Field(Number& field) {
  return NumberValue<Number>([&field](std::string_view text) { return Parse(text, field); });
}

template <typename Number>
launch::FlagValue Field(std::optional<Number>& field) {
  return NumberValue<Number>(
      [&field](std::string_view text) { return Parse(text, field.emplace()); });
}

launch::FlagValue Field(bool& field) {
  launch::FlagValue value = launch::Switch(field);
  value.placeholder = "true|false";
  return value;
}

launch::FlagValue Texts(std::vector<std::string>& texts) {
  return {"TEXT", "some text in UTF-8", [&texts](std::string_view text) {
            texts.emplace_back(text);
            return !text.empty() && IsUtf8(text);
          }};
}

launch::FlagValue Field(std::optional<std::string>& field) {
  return {"TEXT", "some text in UTF-8", [&field](std::string_view text) {
            field = text;
            return !text.empty() && IsUtf8(text);
          }};
}

// A value in which `sign` occurs is the text itself, and any other names a file that holds it.
launch::FlagValue TextOrFile(std::optional<std::string>& field, std::string_view placeholder,
                             std::string_view what, std::string_view sign) {
  return {absl::StrCat(placeholder, "|FILE"),
          absl::StrCat(what, ", or a readable file with one in UTF-8"),
          [&field, sign](std::string_view text) {
            field = text;
            if (!absl::StrContains(text, sign)) {
              std::ifstream file(*field, std::ios::binary);
              field = ReadPrompt(file).value_or("");
            }
            return !field->empty() && IsUtf8(*field) && !absl::StrContains(*field, '\0');
          }};
}

launch::FlagValue Ids(TokenIds& ids) {
  return {"ID,...", "token ids with commas between them", [&ids](std::string_view text) {
            for (const std::string_view part : absl::StrSplit(text, ',')) {
              if (!Parse(part, ids.emplace_back())) return false;
            }
            return true;
          }};
}

// For a field in which the server cannot tell 0 from unset, and would apply the model's default.
template <typename Number>
launch::FlagValue FieldWithoutPresence(Number& field, const char* name, Parameters& parameters) {
  return NumberValue<Number>([&field, name, &parameters](std::string_view text) {
    if (!Parse(text, field)) return false;
    if (field == 0) parameters.model_defaults_except.emplace_back(name);
    return true;
  });
}

launch::FlagValue LogitBias(Parameters& parameters) {
  return {"ID=X", "a token id, = and a number", [&parameters](std::string_view text) {
            const std::pair<std::string_view, std::string_view> parts =
                absl::StrSplit(text, absl::MaxSplits('=', 1));
            int32_t id = 0;
            return Parse(parts.first, id) && Parse(parts.second, parameters.logit_bias[id]);
          }};
}

}  // namespace

std::vector<launch::Flag> ParameterFlags(Parameters& parameters) {
  const std::string length = "Length";
  const std::string sampling = "Sampling (any of the first eight switches it on)";
  const std::string constraints = "Constraints on the answer (at most one)";
  return {
      {"--max-new-tokens", Field(parameters.max_new_tokens),
       "The most tokens to generate (default: all that fit)", length},
      {"--min-new-tokens", Field(parameters.min_new_tokens), "Do not stop before this many tokens",
       length},
      {"--stop", Texts(parameters.stop), "Stop at this text; may be repeated", length},
      {"--include-stop-sequence", launch::Switch(parameters.include_stop_sequence),
       "Keep that text in the output", length},
      {"--stop-token-ids", Ids(parameters.stop_token_ids), "Stop at any of these tokens", length},
      {"--ignore-eos", launch::Switch(parameters.ignore_eos),
       "Carry on past the model's end-of-sequence tokens", length},
      {"--truncate", Field(parameters.truncate),
       "Keep only N tokens: BOS and the prompt's end, or a chat's newest turns", length},
      {"--adapter-id", launch::TextValue(parameters.adapter_id, "NAME"),
       "Apply this one of the server's LoRA adapters"},
      {"--cache-salt", launch::TextValue(parameters.cache_salt, "TEXT"),
       "Share cached prefixes only with requests that give the same"},
      {"--user", launch::TextValue(parameters.user, "TEXT"),
       "The end user, whose cached prefixes are their own"},
      {"--skip-special-tokens", Field(parameters.skip_special_tokens),
       launch::WithDefault("Leave special tokens out of the text", "true")},
      {"--do-sample", launch::Switch(parameters.do_sample), "Sample from the model's distribution",
       sampling},
      {"--temperature", Field(parameters.temperature), "Divide the logits by X; 0 is greedy",
       sampling},
      {"--top-k", FieldWithoutPresence(parameters.top_k, "top_k", parameters),
       "Sample among the N likeliest tokens", sampling},
      {"--top-p", Field(parameters.top_p), "Sample among the likeliest tokens up to probability X",
       sampling},
      {"--min-p", Field(parameters.min_p),
       "Sample among the tokens at least X times as likely as the best", sampling},
      {"--typical-p", Field(parameters.typical_p),
       "Sample among the most typical tokens up to probability X", sampling},
      {"--epsilon-cutoff", Field(parameters.epsilon_cutoff),
       "Sample among the tokens with at least probability X", sampling},
      {"--eta-cutoff", Field(parameters.eta_cutoff),
       "The same, with a lower limit where the model is unsure", sampling},
      {"--seed", Field(parameters.seed), "Make sampling repeatable (default: random)", sampling},
      {"--repetition-penalty", Field(parameters.repetition_penalty),
       "Above 1, discourage the tokens of the prompt and the output", sampling},
      {"--frequency-penalty",
       FieldWithoutPresence(parameters.frequency_penalty, "frequency_penalty", parameters),
       "From -2 to 2, for each time a token is in the output", sampling},
      {"--presence-penalty",
       FieldWithoutPresence(parameters.presence_penalty, "presence_penalty", parameters),
       "From -2 to 2, once for a token that is in the output", sampling},
      {"--logit-bias", LogitBias(parameters),
       "Add X, from -100 to 100, to a token's logit; may be repeated", sampling},
      {"--no-repeat-ngram-size", Field(parameters.no_repeat_ngram_size),
       "Never repeat a run of N tokens", sampling},
      {"--bad-words", Texts(parameters.bad_words), "Never complete this text; may be repeated",
       sampling},
      {"--allowed-token-ids", Ids(parameters.allowed_token_ids), "Choose only among these tokens",
       sampling},
      {"--model-defaults", Field(parameters.model_defaults),
       launch::WithDefault("The rest follow the model's generation_config.json",
                           parameters.model_defaults ? "true" : "false"),
       sampling},
      {"--json-schema", TextOrFile(parameters.json_schema, "JSON", "a JSON schema", "{"),
       "It is JSON that is valid under this schema", constraints},
      {"--json-object", launch::Switch(parameters.json_object), "It is any JSON object",
       constraints},
      {"--regex", Field(parameters.regex), "All of it matches this regular expression",
       constraints},
      {"--allowed-texts", Texts(parameters.allowed_texts),
       "It is one of these texts; may be repeated", constraints},
      {"--ebnf", TextOrFile(parameters.ebnf, "GBNF", "a grammar", "::="),
       "It follows this grammar, in llama.cpp's notation", constraints},
  };
}

std::vector<launch::Flag> ReasoningFlags(Chat& chat) {
  const std::string reasoning = "Reasoning, in a chat with a model that does it";
  return {
      {"--reasoning-effort", launch::TextValue(chat.reasoning_effort, "WORD"),
       "none turns it off, and a word such as low or high turns it on", reasoning},
      {"--reasoning-budget", Field(chat.reasoning_budget), "Make the model answer after N tokens",
       reasoning},
      {"--separate-reasoning", Field(chat.separate_reasoning),
       launch::WithDefault("Show it on standard error, apart from the answer", "true"), reasoning},
  };
}

std::vector<launch::Flag> GenerateOnlyFlags(Parameters& parameters) {
  const std::string details = "Details, shown by --json";
  return {
      {"--n", Field(parameters.n), "Print N answers, one after another, once all have ended"},
      {"--top-n-tokens", Field(parameters.top_n_tokens), "The N likeliest tokens at each position",
       details},
      {"--decoder-input-details", launch::Switch(parameters.decoder_input_details),
       "The prompt's tokens and log-probabilities", details},
  };
}

}  // namespace nybble::cli
