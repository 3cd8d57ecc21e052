// Writes the start of an HTTP/1.1 response.
#ifndef NYBBLE_ROUTER_HTTP_RESPONSE_HEAD_H_
#define NYBBLE_ROUTER_HTTP_RESPONSE_HEAD_H_

#include <string>

#include "router/http/exchange.h"

namespace nybble {

// The status line, the date, `headers` and the empty line.
std::string ResponseHead(int status, const HttpHeaders& headers);

}  // namespace nybble

#endif  // NYBBLE_ROUTER_HTTP_RESPONSE_HEAD_H_
