// Reads the bodies of TGI's routes.
#ifndef NYBBLE_ROUTER_HTTP_TGI_REQUESTS_H_
#define NYBBLE_ROUTER_HTTP_TGI_REQUESTS_H_

#include <climits>

#include "router/api/request.h"
#include "router/http/generate_call.h"
#include "router/http/served_model.h"
#include "router/json/request_field.h"

namespace nybble {

enum class TgiRoute {
  kGenerate,
  kGenerateStream,
  kRoot,  // Streams if the body says so.
};

struct TgiTokenizeCall {
  TokenizeRequest request;
  int keep = INT_MAX;  // The most tokens to return.
};

// Errors are recorded in `body`.
GenerateCall ReadTgiCall(const RequestField& body, TgiRoute route, const ServedModel& model);
TgiTokenizeCall ReadTgiTokenizeCall(const RequestField& body);

}  // namespace nybble

#endif  // NYBBLE_ROUTER_HTTP_TGI_REQUESTS_H_
