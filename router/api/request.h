// A generation request, as any transport receives it and after validation.
#ifndef NYBBLE_ROUTER_API_REQUEST_H_
#define NYBBLE_ROUTER_API_REQUEST_H_

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "common/step.h"

namespace nybble {

// Unchecked. proto/nybble/v1/generation.proto documents the fields.
struct RawParameters {
  std::optional<int> max_new_tokens;
  int min_new_tokens = 0;

  bool do_sample = false;
  float temperature = 1;
  int top_k = 0;
  float top_p = 1;
  float typical_p = 1;
  float repetition_penalty = 1;
  float frequency_penalty = 0;
  float presence_penalty = 0;
  std::optional<uint64_t> seed;

  std::vector<std::string> stop;
  bool include_stop_sequence = false;
  std::vector<TokenId> stop_token_ids;
  bool ignore_eos = false;

  std::optional<int> truncate;
  int top_n_tokens = 0;
  bool decoder_input_details = false;
};

struct RawRequest {
  std::variant<std::string, std::vector<TokenId>> prompt;  // `inputs` or `input_ids`.
  RawParameters parameters;
};

// Within every limit, with every default filled in.
struct ValidRequest {
  std::vector<TokenId> prompt;
  int max_new_tokens = 1;
  SamplingParams sampling;  // Its stop tokens include the model's EOS ids, unless ignored.
  std::vector<std::string> stop;
  bool include_stop_sequence = false;
  bool score_prompt = false;
};

}  // namespace nybble

#endif  // NYBBLE_ROUTER_API_REQUEST_H_
