// Reads the parameters that every HTTP route spells alike.
#ifndef NYBBLE_ROUTER_HTTP_SHARED_FIELDS_H_
#define NYBBLE_ROUTER_HTTP_SHARED_FIELDS_H_

#include <string_view>

#include "router/api/request.h"
#include "router/json/request_field.h"

namespace nybble {

inline constexpr std::string_view kNoTools = "Nybble does not call tools";
inline constexpr std::string_view kOnlyText = "Nybble takes and gives only text";

// Those that no route has, in whichever dialect they are asked for.
void RefuseMissingFeatures(const RequestField& fields);

// Also refuses them.
void ReadSharedFields(const RequestField& fields, RawParameters& raw);

}  // namespace nybble

#endif  // NYBBLE_ROUTER_HTTP_SHARED_FIELDS_H_
