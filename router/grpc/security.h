// TLS and the API key, for the gRPC port.
#ifndef NYBBLE_ROUTER_GRPC_SECURITY_H_
#define NYBBLE_ROUTER_GRPC_SECURITY_H_

#include <grpcpp/server_builder.h>
#include <grpcpp/server_context.h>

#include <memory>
#include <string_view>

#include "common/options.h"
#include "router/api/api_key.h"

namespace nybble {

// Empty if the client has not sent it.
std::string_view MetadataOf(const grpc::ServerContextBase& context, const char* key);

// They follow changes of the files.
std::shared_ptr<grpc::ServerCredentials> CredentialsFor(const TlsOptions& tls);

// Reflection is gRPC's own service, which checks nothing.
void GuardReflection(grpc::ServerBuilder& builder, ApiKey api_key);

}  // namespace nybble

#endif  // NYBBLE_ROUTER_GRPC_SECURITY_H_
