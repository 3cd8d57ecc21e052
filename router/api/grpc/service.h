// The methods of nybble.v1.Generation.
#ifndef NYBBLE_ROUTER_API_GRPC_SERVICE_H_
#define NYBBLE_ROUTER_API_GRPC_SERVICE_H_

#include <grpcpp/generic/callback_generic_service.h>
#include <grpcpp/impl/service_type.h>

#include <memory>

#include "router/engine/api_key.h"
#include "router/engine/engine.h"
#include "router/engine/server_info.h"

namespace nybble::grpc_api {

// `engine` must outlive the service.
std::unique_ptr<grpc::Service> MakeGenerationService(engine::Engine& engine,
                                                     engine::ServerInfo info,
                                                     engine::ApiKeys api_keys);

// Answers any other method with UNIMPLEMENTED, as gRPC would, but logs and counts it.
std::unique_ptr<grpc::CallbackGenericService> MakeUnknownMethodService(
    const engine::Accounting& accounting);

}  // namespace nybble::grpc_api

#endif  // NYBBLE_ROUTER_API_GRPC_SERVICE_H_
