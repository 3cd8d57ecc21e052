// Lets web pages of chosen origins call the server.
#ifndef NYBBLE_ROUTER_HTTP_CORS_H_
#define NYBBLE_ROUTER_HTTP_CORS_H_

#include <span>
#include <string>

#include "router/http/exchange.h"

namespace nybble {

// For any response to `request`. `origins` are in lower case.
HttpHeaders CorsHeaders(std::span<const std::string> origins, const HttpRequest& request);

}  // namespace nybble

#endif  // NYBBLE_ROUTER_HTTP_CORS_H_
