// Errors in the shapes that each family of clients parses.
#ifndef NYBBLE_ROUTER_API_HTTP_ERRORS_H_
#define NYBBLE_ROUTER_API_HTTP_ERRORS_H_

#include <string_view>

#include "absl/status/status.h"
#include "router/net/exchange.h"

namespace nybble::http_api {

enum class Dialect { kTgi, kOpenAi, kAnthropic };

// For an error of the Engine or in a request's fields. Its body also serves as an event.
net::HttpResponse ErrorResponse(Dialect dialect, const absl::Status& error);

// For a request that did not get that far. `status` is from 400 to 499.
net::HttpResponse ErrorResponse(Dialect dialect, int status, std::string_view message);

}  // namespace nybble::http_api

#endif  // NYBBLE_ROUTER_API_HTTP_ERRORS_H_
