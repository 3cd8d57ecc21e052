#include "router/api/http/errors.h"

#include <optional>
#include <string>

#include "absl/strings/str_cat.h"
#include "common/base/json_writer.h"
#include "router/engine/errors.h"

namespace nybble::http_api {
namespace {

// A place is free as soon as any sequence ends.
constexpr const char* kRetryAfterSeconds = "1";

struct Description {
  int status;
  std::string_view tgi_type;  // TGI's clients choose the exception by it, on every route.
  std::string_view tgi_prefix;
  std::string_view openai_type = "invalid_request_error";
  std::optional<std::string_view> openai_code;
};

Description Describe(Dialect dialect, const absl::Status& error) {
  constexpr std::string_view kInvalid = "Input validation error: ";
  constexpr std::string_view kFailed = "Request failed during generation: ";
  const bool tgi = dialect == Dialect::kTgi;
  if (engine::CauseOf(error) == engine::Cause::kUnknownModel) {
    return {.status = 404, .tgi_type = "not_found", .openai_code = "model_not_found"};
  }
  switch (error.code()) {
    case absl::StatusCode::kInvalidArgument: {
      Description invalid{tgi ? 422 : 400, "validation", kInvalid};
      if (engine::CauseOf(error) == engine::Cause::kContextLength)
        invalid.openai_code = "context_length_exceeded";
      if (engine::CauseOf(error) == engine::Cause::kChatTemplate)
        invalid.tgi_type = "template_error";
      return invalid;
    }
    case absl::StatusCode::kUnauthenticated:
      return {.status = 401, .tgi_type = "unauthorized", .openai_code = "invalid_api_key"};
    case absl::StatusCode::kResourceExhausted:
      return {429, "overloaded", "", "rate_limit_error", "rate_limit_exceeded"};
    case absl::StatusCode::kUnavailable:
      return {503, "generation", kFailed, "server_error"};
    default:
      return {tgi ? 424 : 500, "generation", kFailed, "server_error"};
  }
}

std::string_view AnthropicType(int status) {
  switch (status) {
    case 401:
      return "authentication_error";
    case 403:
      return "permission_error";
    case 404:
      return "not_found_error";
    case 413:
      return "request_too_large";
    case 429:
      return "rate_limit_error";
    case 503:
      return "overloaded_error";
    default:
      return status < 500 ? "invalid_request_error" : "api_error";
  }
}

net::HttpResponse Write(Dialect dialect, const Description& description, std::string_view message,
                        std::string_view field) {
  net::HttpResponse response{.status = description.status};
  if (response.status == 401) response.headers.emplace_back("www-authenticate", "Bearer");
  if (response.status == 429) response.headers.emplace_back("retry-after", kRetryAfterSeconds);
  JsonWriter json(response.body);
  json.Object([&] {
    if (dialect == Dialect::kAnthropic) {
      json.Member("type", "error");
      json.Key("error").Object([&] {
        json.Member("type", AnthropicType(description.status));
        json.Member("message", message);
      });
      return;
    }
    if (dialect == Dialect::kTgi) {
      json.Member("error", absl::StrCat(description.tgi_prefix, message));
    } else {
      json.Key("error").Object([&] {
        json.Member("message", message);
        json.Member("type", description.openai_type);
        json.Member("param", field.empty() ? std::nullopt : std::optional(field));
        json.Member("code", description.openai_code);
      });
    }
    json.Member("error_type", description.tgi_type);
  });
  return response;
}

}  // namespace

net::HttpResponse ErrorResponse(Dialect dialect, const absl::Status& error) {
  return Write(dialect, Describe(dialect, error), error.message(), engine::FieldOf(error));
}

net::HttpResponse ErrorResponse(Dialect dialect, int status, std::string_view message) {
  if (status == 429) return ErrorResponse(dialect, absl::ResourceExhaustedError(message));
  if (status == 403) return Write(dialect, {status, "forbidden"}, message, "");
  return Write(dialect, {status, status == 404 ? "not_found" : "validation"}, message, "");
}

}  // namespace nybble::http_api
