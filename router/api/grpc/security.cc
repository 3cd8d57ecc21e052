#include "router/api/grpc/security.h"

#include <grpc/grpc.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/security/tls_credentials_options.h>
#include <grpcpp/support/server_interceptor.h>

#include <string>
#include <utility>
#include <vector>

#include "absl/log/log.h"

namespace nybble::grpc_api {
namespace {

namespace experimental = grpc::experimental;

class KeyCheck final : public experimental::Interceptor {
 public:
  KeyCheck(grpc::ServerContextBase& context, const engine::ApiKeys& api_keys,
           const engine::Accounting& accounting)
      : context_(context), api_keys_(api_keys), accounting_(accounting) {}

  void Intercept(experimental::InterceptorBatchMethods* batch) override {
    if (batch->QueryInterceptionHookPoint(
            experimental::InterceptionHookPoints::POST_RECV_INITIAL_METADATA)) {
      const std::string_view authorization = MetadataOf(context_, "authorization");
      if (const absl::Status key = api_keys_.Check(authorization).status(); !key.ok()) {
        accounting_.ReportRefusal({.route = "grpc.reflection"}, 401);
        grpc_call_cancel_with_status(context_.c_call(), GRPC_STATUS_UNAUTHENTICATED,
                                     std::string(key.message()).c_str(), nullptr);
      }
    }
    batch->Proceed();
  }

 private:
  grpc::ServerContextBase& context_;
  const engine::ApiKeys& api_keys_;
  const engine::Accounting& accounting_;
};

class ReflectionGuard final : public experimental::ServerInterceptorFactoryInterface {
 public:
  ReflectionGuard(engine::ApiKeys api_keys, const engine::Accounting& accounting)
      : api_keys_(std::move(api_keys)), accounting_(accounting) {}

  experimental::Interceptor* CreateServerInterceptor(experimental::ServerRpcInfo* info) override {
    const bool reflects = absl::NullSafeStringView(info->method()).starts_with("/grpc.reflection.");
    return reflects ? new KeyCheck(*info->server_context(), api_keys_, accounting_) : nullptr;
  }

 private:
  const engine::ApiKeys api_keys_;
  const engine::Accounting& accounting_;
};

}  // namespace

std::string_view MetadataOf(const grpc::ServerContextBase& context, const char* key) {
  const auto found = context.client_metadata().find(key);
  if (found == context.client_metadata().end()) return "";
  return {found->second.data(), found->second.size()};
}

GrpcCertificate::GrpcCertificate(net::TlsContext tls)
    : tls_(std::move(tls)),
      provider_(std::make_shared<experimental::InMemoryCertificateProvider>()) {
  Provide();
}

std::shared_ptr<grpc::ServerCredentials> GrpcCertificate::Credentials() const {
  return experimental::TlsServerCredentials(
      experimental::TlsServerCredentialsOptions::Create(provider_).value());
}

void GrpcCertificate::Refresh() {
  if (tls_.Refresh("gRPC")) Provide();
}

void GrpcCertificate::Provide() {
  const absl::Status taken = provider_->UpdateIdentityKeyCertPair(
      std::vector<experimental::IdentityKeyOrSignerCertPair>{{tls_.KeyPem(), tls_.ChainPem()}});
  LOG_IF(ERROR, !taken.ok()) << "gRPC cannot use the certificate: " << taken.message();
}

void GuardReflection(grpc::ServerBuilder& builder, engine::ApiKeys api_keys,
                     const engine::Accounting& accounting) {
  std::vector<std::unique_ptr<experimental::ServerInterceptorFactoryInterface>> guards;
  guards.push_back(std::make_unique<ReflectionGuard>(std::move(api_keys), accounting));
  builder.experimental().SetInterceptorCreators(std::move(guards));
}

}  // namespace nybble::grpc_api
