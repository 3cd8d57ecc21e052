#include "common/model/source/refusals.h"

#include <algorithm>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace nybble::source {
namespace {

constexpr size_t kMaxMessageBytes = 500;
constexpr int kMaxPauseSeconds = 300;  // The window of the Hub's rate limits.

// A server that is busy or restarting gets 1 + 2 + 4 + 8 + 8 seconds, as from huggingface_hub.
constexpr int kServerRetries = 5;
constexpr absl::Duration kFirstServerPause = absl::Seconds(1);
constexpr absl::Duration kLongestServerPause = absl::Seconds(8);

// A transfer that was cut can go on at once, and a host without a network should soon be told.
constexpr int kOtherRetries = 4;
constexpr absl::Duration kFirstOtherPause = absl::Milliseconds(200);

// Completes "to ..., ".
std::string HowToSendToken(const HubSettings& settings) {
  return settings.withholds_token ? "unset HF_HUB_DISABLE_IMPLICIT_TOKEN and set HF_TOKEN"
                                  : "set HF_TOKEN";
}

// The Hub has no error code for a bad token, only messages.
bool RejectsToken(const HttpResponse& response) {
  const std::string message = absl::AsciiStrToLower(response.Header("x-error-message"));
  return response.status == 401 && (absl::StrContains(message, "invalid credentials") ||
                                    absl::StrContains(message, "expired"));
}

// The number after "name=" in a policy of the RateLimit header, such as `"resolvers";r=0;t=20`.
std::optional<int> Parameter(std::string_view policy, std::string_view name) {
  for (std::string_view part : absl::StrSplit(policy, ';')) {
    part = absl::StripAsciiWhitespace(part);
    int value = 0;
    if (absl::ConsumePrefix(&part, name) && absl::ConsumePrefix(&part, "=") &&
        absl::SimpleAtoi(part, &value)) {
      return value;
    }
  }
  return std::nullopt;
}

absl::Duration BoundedPause(int seconds) {
  return absl::Seconds(std::clamp(seconds, 0, kMaxPauseSeconds));
}

// How long the response tells a client to wait, if it does.
std::optional<absl::Duration> RequestedPause(const HttpResponse& response) {
  // Every response has this header, so it counts only where no request remains (r=0).
  const std::string policies = response.status == 429 ? response.Header("ratelimit") : "";
  for (const std::string_view policy : absl::StrSplit(policies, ',')) {
    const std::optional<int> seconds = Parameter(policy, "t");
    // The seconds are rounded down.
    if (seconds && Parameter(policy, "r") == 0) return BoundedPause(*seconds) + absl::Seconds(1);
  }
  int seconds = 0;
  if (!absl::SimpleAtoi(response.Header("retry-after"), &seconds)) return std::nullopt;
  return BoundedPause(seconds);
}

}  // namespace

std::string DescribeResponse(const HttpResponse& response) {
  const std::string message = response.Header("x-error-message").substr(0, kMaxMessageBytes);
  return absl::StrCat("HTTP ", response.status, message.empty() ? "" : ", \"" + message + "\"");
}

absl::Status ExplainRefusal(const HttpResponse& response, const HubSettings& settings,
                            std::string_view model_id, std::string_view revision) {
  const int status = response.status;
  const std::string code = response.Header("x-error-code");
  const std::string answer = absl::StrCat(" (", DescribeResponse(response), ")");
  const bool has_token = !settings.token.empty();
  if (status == 429) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the Hub's rate limit is reached", answer,
                     has_token ? "" : "; for a higher limit, " + HowToSendToken(settings)));
  }
  if (has_token && RejectsToken(response)) {
    return absl::UnauthenticatedError(
        absl::StrCat("the token in ", settings.token_source, " is invalid or has expired", answer,
                     "; log in again with `hf auth login`, or set HF_TOKEN to a token from ",
                     settings.endpoint, "/settings/tokens"));
  }
  if (code == "GatedRepo") {
    return absl::PermissionDeniedError(
        absl::StrCat("the model is gated", answer, "; ask for access at ", settings.endpoint, "/",
                     model_id, ", and ", HowToSendToken(settings), " to that account's token"));
  }
  if (code == "RevisionNotFound") {
    return absl::NotFoundError(
        absl::StrCat("it has no revision \"", revision, "\"", answer,
                     "; give a branch, a tag or a commit as --revision, or after an adapter's @"));
  }
  if (status == 403 && code != "RepoNotFound") {
    return absl::PermissionDeniedError(absl::StrCat(
        "access is denied", answer, "; check any proxy, and ",
        has_token ? "that the token in " + settings.token_source + " may read the model"
                  : "for a private model, " + HowToSendToken(settings)));
  }
  // The Hub answers 401 for a model that does not exist, so as not to reveal private ones.
  if (status == 401 || status == 403 || status == 404) {
    return absl::NotFoundError(absl::StrCat(
        "there is no such folder here, and no such model there", answer,
        "; check --model-id or --lora-adapters or, for a private model, ",
        has_token
            ? "that the token in " + settings.token_source + " has not expired and may read it"
            : HowToSendToken(settings)));
  }
  return {status == 408 || status >= 500 ? absl::StatusCode::kUnavailable
                                         : absl::StatusCode::kFailedPrecondition,
          absl::StrCat("the server answers ", DescribeResponse(response))};
}

std::optional<absl::Duration> PauseBeforeRetry(const HttpResponse& response, int failures) {
  const bool is_from_server = response.status == 429 || response.status >= 500;
  if (failures > (is_from_server ? kServerRetries : kOtherRetries)) return std::nullopt;
  const absl::Duration first = is_from_server ? kFirstServerPause : kFirstOtherPause;
  return RequestedPause(response).value_or(
      std::min(first * (1 << (failures - 1)), kLongestServerPause));
}

}  // namespace nybble::source
