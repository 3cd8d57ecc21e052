// The calls that run sequences through the model. Each owns itself until gRPC is done with it.

#ifndef NYBBLE_ROUTER_API_GRPC_GENERATE_CALLS_H_
#define NYBBLE_ROUTER_API_GRPC_GENERATE_CALLS_H_

#include <grpcpp/server_context.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/server_callback.h>

#include <memory>

#include "router/engine/api_key.h"
#include "router/engine/engine.h"
#include "router/engine/server_info.h"

namespace nybble::grpc_api {

using StreamReactor = grpc::ServerWriteReactor<grpc::ByteBuffer>;

grpc::ServerUnaryReactor* StartGenerate(grpc::CallbackServerContext& context,
                                        const grpc::ByteBuffer& request, grpc::ByteBuffer& response,
                                        engine::Engine& engine, const engine::ApiKeys& api_keys);

StreamReactor* StartGenerateStream(grpc::CallbackServerContext& context,
                                   const grpc::ByteBuffer& request, engine::Engine& engine,
                                   const engine::ApiKeys& api_keys);

grpc::ServerUnaryReactor* StartScore(grpc::CallbackServerContext& context,
                                     const grpc::ByteBuffer& request, grpc::ByteBuffer& response,
                                     engine::Engine& engine, const engine::ApiKeys& api_keys,
                                     std::shared_ptr<const engine::ServerInfo> info);

}  // namespace nybble::grpc_api

#endif  // NYBBLE_ROUTER_API_GRPC_GENERATE_CALLS_H_
