// Turns a raw request into a valid one, or into INVALID_ARGUMENT naming the field.
#ifndef NYBBLE_ROUTER_API_VALIDATION_H_
#define NYBBLE_ROUTER_API_VALIDATION_H_

#include <cstddef>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/step.h"
#include "router/api/request.h"
#include "router/text/tokenizer.h"

namespace nybble {

inline constexpr size_t kMaxInputBytes = size_t{8} << 20;  // About two million tokens of English.
inline constexpr size_t kMaxStopSequences = 64;
inline constexpr size_t kMaxStopSequenceBytes = 1024;
inline constexpr size_t kMaxRequestStopTokenIds = 64;

// What the model and the server allow.
struct RequestLimits {
  int vocab_size = 0;
  std::vector<TokenId> eos_token_ids;
  int max_input_tokens = 0;  // Below the total.
  int max_total_tokens = 0;
};

// Errors are logged, so none of them quotes a request's text.

absl::Status CheckTextSize(std::string_view inputs);

// The checks that need no tokenizing, and so are quick whatever the request's size.
absl::Status PrecheckRequest(const RawRequest& request, const RequestLimits& limits,
                             const Tokenizer& tokenizer);

// All checks. Takes time in proportion to the prompt.
absl::StatusOr<ValidRequest> ValidateRequest(RawRequest request, const RequestLimits& limits,
                                             const Tokenizer& tokenizer);

}  // namespace nybble

#endif  // NYBBLE_ROUTER_API_VALIDATION_H_
