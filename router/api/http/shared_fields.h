// Reads the fields that every HTTP route for generating has.
#ifndef NYBBLE_ROUTER_API_HTTP_SHARED_FIELDS_H_
#define NYBBLE_ROUTER_API_HTTP_SHARED_FIELDS_H_

#include <string>

#include "router/api/http/request_fields.h"
#include "router/engine/request.h"
#include "router/engine/request_limits.h"

namespace nybble::http_api {

// `request` comes with the route's defaults, and with its names for fields that are not given.
void ReadSharedFields(RequestFields& fields, const engine::RequestLimits& limits,
                      engine::RawRequest& request);

// Either field sets its sender apart from others, so where both are given, both count.
std::string ReadCacheKey(const JsonCursor& first, const JsonCursor& second);

}  // namespace nybble::http_api

#endif  // NYBBLE_ROUTER_API_HTTP_SHARED_FIELDS_H_
