// The methods of nybble.v1.Generation.
#ifndef NYBBLE_ROUTER_GRPC_SERVICE_H_
#define NYBBLE_ROUTER_GRPC_SERVICE_H_

#include <grpcpp/generic/callback_generic_service.h>
#include <grpcpp/impl/service_type.h>

#include <memory>

#include "router/api/api_key.h"
#include "router/api/engine.h"
#include "router/api/server_info.h"

namespace nybble {

// `engine` must outlive the service.
std::unique_ptr<grpc::Service> MakeGenerationService(Engine& engine, ServerInfo info,
                                                     ApiKey api_key);

// Answers any other method with UNIMPLEMENTED, as gRPC would, but logs and counts it.
std::unique_ptr<grpc::CallbackGenericService> MakeUnknownMethodService(const Audience& audience);

}  // namespace nybble

#endif  // NYBBLE_ROUTER_GRPC_SERVICE_H_
