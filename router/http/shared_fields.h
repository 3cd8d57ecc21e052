// Reads the parameters that every HTTP route spells alike.
#ifndef NYBBLE_ROUTER_HTTP_SHARED_FIELDS_H_
#define NYBBLE_ROUTER_HTTP_SHARED_FIELDS_H_

#include "router/api/request.h"
#include "router/json/request_field.h"

namespace nybble {

// Also refuses the features that no route has.
void ReadSharedFields(const RequestField& fields, RawParameters& raw);

}  // namespace nybble

#endif  // NYBBLE_ROUTER_HTTP_SHARED_FIELDS_H_
