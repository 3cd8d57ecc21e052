// TLS and the API key, for the gRPC port.
#ifndef NYBBLE_ROUTER_API_GRPC_SECURITY_H_
#define NYBBLE_ROUTER_API_GRPC_SECURITY_H_

#include <grpcpp/security/tls_certificate_provider.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_context.h>

#include <memory>
#include <string_view>

#include "router/engine/accounting.h"
#include "router/engine/api_key.h"
#include "router/net/tls.h"

namespace nybble::grpc_api {

// Empty if the client has not sent it.
std::string_view MetadataOf(const grpc::ServerContextBase& context, const char* key);

// Gives gRPC only pairs that have been checked. Its own watcher of files aborts at an empty one.
class GrpcCertificate {
 public:
  explicit GrpcCertificate(net::TlsContext tls);

  std::shared_ptr<grpc::ServerCredentials> Credentials() const;

  // Follows changes of the files.
  void Refresh();

 private:
  void Provide();

  net::TlsContext tls_;
  std::shared_ptr<grpc::experimental::InMemoryCertificateProvider> provider_;
};

// Reflection is gRPC's own service, which checks nothing.
void GuardReflection(grpc::ServerBuilder& builder, engine::ApiKeys api_keys,
                     const engine::Accounting& accounting);

}  // namespace nybble::grpc_api

#endif  // NYBBLE_ROUTER_API_GRPC_SECURITY_H_
