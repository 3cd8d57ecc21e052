// What a refusal says beyond its code, for protocols that have a place for it.
#ifndef NYBBLE_ROUTER_ENGINE_ERRORS_H_
#define NYBBLE_ROUTER_ENGINE_ERRORS_H_

#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace nybble::engine {

// INVALID_ARGUMENT: "`<field>` <parts>".
template <typename... Parts>
absl::Status InvalidField(std::string_view field, const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat("`", field, "` ", parts...));
}

// The field that the message begins with. Empty if there is none.
std::string_view FieldOf(const absl::Status& error);

enum class Cause : char {
  kOther,
  kContextLength,
  // The messages of these may quote the request, so they stay out of the log.
  kChatTemplate,
  kUnreadable,
  kUnknownAdapter,
  kUnknownModel,
};

absl::Status WithCause(Cause cause, absl::Status error);
Cause CauseOf(const absl::Status& error);

}  // namespace nybble::engine

#endif  // NYBBLE_ROUTER_ENGINE_ERRORS_H_
