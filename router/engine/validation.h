// Turns a raw request into a valid one, or into INVALID_ARGUMENT naming the field.

#ifndef NYBBLE_ROUTER_ENGINE_VALIDATION_H_
#define NYBBLE_ROUTER_ENGINE_VALIDATION_H_

#include <cstddef>
#include <functional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "router/engine/prompt.h"
#include "router/engine/request.h"
#include "router/engine/request_limits.h"
#include "router/engine/sampling.h"

namespace nybble::engine {

inline constexpr size_t kMaxStopSequenceBytes = 1024;
inline constexpr size_t kMaxCacheSaltBytes = 1024;  // And of `user`.

// Errors are logged, so only those with a Cause that says so quote a request's text.

// About how many bytes of text would take as long to tokenize as validating this takes.
size_t ValidationWork(const RawRequest& request);

absl::Status CheckParameters(const RawParameters& raw, const FieldNames& names,
                             const RequestLimits& limits);

// The checks that need no tokenizing, and so are quick whatever the request's size.
absl::Status PrecheckRequest(const RawRequest& request, const RequestLimits& limits,
                             const text::Tokenizer& tokenizer);

// All checks. Takes time in proportion to ValidationWork.
absl::StatusOr<ValidRequest> ValidateRequest(RawRequest request, const RequestLimits& limits,
                                             const text::Tokenizer& tokenizer,
                                             const chat::ChatTemplate& chat_template = {},
                                             const std::function<bool()>& abandoned = nullptr);

}  // namespace nybble::engine

#endif  // NYBBLE_ROUTER_ENGINE_VALIDATION_H_
