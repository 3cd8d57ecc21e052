#include "router/http/cors.h"

#include <algorithm>

#include "absl/strings/match.h"

namespace nybble {

HttpHeaders CorsHeaders(std::span<const std::string> origins, const HttpRequest& request) {
  if (origins.empty()) return {};
  HttpHeaders headers = {{"vary", "origin"}};
  const auto allows = [&request](const std::string& origin) {
    return origin == "*" || absl::EqualsIgnoreCase(origin, request.origin);
  };
  if (request.origin.empty() || std::ranges::none_of(origins, allows)) return headers;
  headers.emplace_back("access-control-allow-origin", request.origin);
  if (request.method == "OPTIONS") {
    headers.emplace_back("access-control-allow-methods", "GET, POST");
    headers.emplace_back("access-control-allow-headers", request.preflight_headers);
    headers.emplace_back("access-control-max-age", "600");
  } else {
    headers.emplace_back("access-control-expose-headers", "*");
  }
  return headers;
}

}  // namespace nybble
