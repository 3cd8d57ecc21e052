// Reads the fields that every HTTP route for generating has.
#ifndef NYBBLE_ROUTER_HTTP_SHARED_FIELDS_H_
#define NYBBLE_ROUTER_HTTP_SHARED_FIELDS_H_

#include "router/api/request.h"
#include "router/api/request_limits.h"
#include "router/http/request_fields.h"

namespace nybble {

// `request` comes with the route's defaults, and with its names for fields that are not given.
void ReadSharedFields(RequestFields& fields, const RequestLimits& limits, RawRequest& request);

}  // namespace nybble

#endif  // NYBBLE_ROUTER_HTTP_SHARED_FIELDS_H_
