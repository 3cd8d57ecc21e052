#include "cli/generate_flags.h"

#include <cmath>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "common/program/printable.h"
#include "nybble/v1/generation.pb.h"

namespace nybble {
namespace {

using v1::Parameters;

// The value of a scalar field, given its setter.
template <typename T>
FlagValue Field(Parameters& parameters, void (Parameters::*set)(T)) {
  const auto store = [&parameters, set](std::string_view text) {
    T value{1};
    if constexpr (std::is_floating_point_v<T>) {
      if (!absl::SimpleAtof(text, &value) || !std::isfinite(value)) return false;
    } else if constexpr (!std::is_same_v<T, bool>) {
      if (!absl::SimpleAtoi(text, &value)) return false;
    }
    (parameters.*set)(value);
    return true;
  };
  if (std::is_same_v<T, bool>) return {.store = store};
  if (std::is_floating_point_v<T>) return {"X", "a number", store};
  return {"N",
          std::is_signed_v<T> ? "a whole number below 2^31" : "a whole number from 0 to 2^64 - 1",
          store};
}

FlagValue StopString(Parameters& parameters) {
  return {"TEXT", "some text in UTF-8", [&parameters](std::string_view text) {
            parameters.add_stop(text);
            return !text.empty() && IsUtf8(text);
          }};
}

FlagValue StopTokenIds(Parameters& parameters) {
  return {"ID,...", "token ids with commas between them", [&parameters](std::string_view text) {
            for (const std::string_view part : absl::StrSplit(text, ',')) {
              int32_t id = 0;
              if (!absl::SimpleAtoi(part, &id)) return false;
              parameters.add_stop_token_ids(id);
            }
            return true;
          }};
}

}  // namespace

std::vector<Flag> ParameterFlags(Parameters& parameters) {
  const auto field = [&parameters](auto set) { return Field(parameters, set); };
  const std::string length = "Length";
  const std::string sampling = "Sampling (greedy unless one of the first five is given)";
  const std::string details = "Details, shown by --json";
  return {
      {"--max-new-tokens", field(&Parameters::set_max_new_tokens),
       "The most tokens to generate (default: all that fit)", length},
      {"--min-new-tokens", field(&Parameters::set_min_new_tokens),
       "Do not stop before this many tokens", length},
      {"--stop", StopString(parameters), "Stop at this text; may be repeated", length},
      {"--include-stop-sequence", field(&Parameters::set_include_stop_sequence),
       "Keep that text in the output, as --json always does", length},
      {"--stop-token-ids", StopTokenIds(parameters), "Stop at any of these tokens", length},
      {"--ignore-eos", field(&Parameters::set_ignore_eos),
       "Carry on past the model's end-of-sequence tokens", length},
      {"--truncate", field(&Parameters::set_truncate), "Keep only the prompt's last N tokens",
       length},
      {"--do-sample", field(&Parameters::set_do_sample), "Sample from the model's distribution",
       sampling},
      {"--temperature", field(&Parameters::set_temperature),
       "Divide the logits by X; 0 is greedy, and 1 changes nothing", sampling},
      {"--top-k", field(&Parameters::set_top_k), "Sample among the N likeliest tokens", sampling},
      {"--top-p", field(&Parameters::set_top_p),
       "Sample among the likeliest tokens up to probability X", sampling},
      {"--typical-p", field(&Parameters::set_typical_p),
       "Sample among the most typical tokens up to probability X", sampling},
      {"--seed", field(&Parameters::set_seed), "Make sampling repeatable (default: random)",
       sampling},
      {"--repetition-penalty", field(&Parameters::set_repetition_penalty),
       "Above 1, discourage the tokens of the prompt and the output", sampling},
      {"--frequency-penalty", field(&Parameters::set_frequency_penalty),
       "From -2 to 2, for each time a token is in the output", sampling},
      {"--presence-penalty", field(&Parameters::set_presence_penalty),
       "From -2 to 2, once for a token that is in the output", sampling},
      {"--top-n-tokens", field(&Parameters::set_top_n_tokens),
       "The N likeliest tokens at each position", details},
      {"--decoder-input-details", field(&Parameters::set_decoder_input_details),
       "The prompt's tokens and log-probabilities", details},
  };
}

}  // namespace nybble
