// Turns a raw request into a valid one, or into INVALID_ARGUMENT naming the field.
#ifndef NYBBLE_ROUTER_API_VALIDATION_H_
#define NYBBLE_ROUTER_API_VALIDATION_H_

#include <cstddef>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/options.h"
#include "common/step.h"
#include "router/api/request.h"
#include "router/text/tokenizer.h"

namespace nybble {

inline constexpr size_t kMaxInputBytes = size_t{8} << 20;  // About two million tokens of English.
inline constexpr size_t kMaxStopSequenceBytes = 1024;
inline constexpr size_t kMaxCacheSaltBytes = 1024;
inline constexpr size_t kMaxRequestStopTokenIds = 64;

// What the model and the server allow.
struct RequestLimits {
  int vocab_size = 0;
  std::vector<TokenId> eos_token_ids;
  int max_input_tokens = 0;  // Below the total.
  int max_total_tokens = 0;
  RequestOptions options;
  bool bounded_by_cache = false;  // Its size sets `max_total_tokens`.
  bool prefix_caching = true;
};

// Errors are logged, so none of them quotes a request's text.

absl::Status CheckTextSize(std::string_view field, std::string_view text);
absl::Status CheckChat(const Chat& chat);

// Bytes of text, or ids.
size_t PromptSize(const Prompt& prompt);

// Whether these ask for sampling, as opposed to greedy decoding.
bool Samples(const RawParameters& raw);

absl::Status CheckParameters(const RawParameters& raw, const FieldNames& names,
                             const RequestLimits& limits);

// The checks that need no tokenizing, and so are quick whatever the request's size.
absl::Status PrecheckRequest(const RawRequest& request, const RequestLimits& limits,
                             const Tokenizer& tokenizer);

// All checks, once a chat has become text. Takes time in proportion to the prompt.
absl::StatusOr<ValidRequest> ValidateRequest(RawRequest request, const RequestLimits& limits,
                                             const Tokenizer& tokenizer);

// Gives another sequence of a request draws of its own: a new seed, so that the one reported
// repeats that sequence alone, or the next stream of a seed that the client chose.
void AdvanceChoice(bool seed_was_given, SamplingParams& sampling);

}  // namespace nybble

#endif  // NYBBLE_ROUTER_API_VALIDATION_H_
