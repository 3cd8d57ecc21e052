#include "router/api/grpc/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <algorithm>
#include <chrono>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "nybble/v1/generation.grpc.pb.h"
#include "router/api/grpc/security.h"
#include "router/api/grpc/service.h"
#include "router/net/connection_limit.h"

namespace nybble::grpc_api {
namespace {

// Above kMaxInputBytes, so that a prompt somewhat too long is refused by its field's name.
constexpr int kMaxMessageBytes = 2 * engine::kMaxInputBytes;

constexpr int kMinClientPingIntervalMs = 5'000;
// Keeps proxies from closing a stream that waits, and finds clients that have vanished.
constexpr int kPingIntervalMs = 20'000;
constexpr int kPingTimeoutMs = 600'000;  // A blocking client answers only while it reads.
// Unless this is set too, a ping times out after a minute. gRPC's headers have no name for it.
constexpr const char* kPingTimeoutArgument = "grpc.http2.ping_timeout_ms";

// A connection that does nothing gives up its place after these times.
constexpr int kHandshakeTimeoutMs = 10'000;
constexpr int kIdleTimeoutMs = 620'000;  // As for HTTP. Clients connect again by themselves.

// Of messages on their way in, over all connections. Beyond it, gRPC ends calls.
constexpr size_t kMaxBufferedBytes = size_t{128} << 20;
constexpr int kMaxReflectionThreads = 16;  // Each of its streams takes one.
constexpr int kLeastCallsPerConnection = 2048;

constexpr auto kShutdownGrace = std::chrono::milliseconds(500);

class Server final : public GrpcServer {
 public:
  Server(engine::Engine& engine, engine::ServerInfo info, engine::ApiKeys api_keys,
         std::optional<GrpcCertificate> certificate)
      : accounting_(engine.accounting()),
        max_concurrent_requests_(info.max_concurrent_requests),
        service_(MakeGenerationService(engine, std::move(info), std::move(api_keys))),
        fallback_(MakeUnknownMethodService(accounting_)),
        certificate_(std::move(certificate)) {}

  ~Server() override {
    if (server_ == nullptr) return;
    server_->GetHealthCheckService()->Shutdown();
    server_->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
  }

  bool Listen(const std::string& address, const launch::PortOptions& options) {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();

    grpc::ServerBuilder builder;
    builder.AddListeningPort(
        address, certificate_ ? certificate_->Credentials() : grpc::InsecureServerCredentials(),
        &port_);
    builder.RegisterService(service_.get());
    builder.RegisterCallbackGenericService(fallback_.get());
    builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
    if (!options.api_keys.empty())
      GuardReflection(builder, engine::ApiKeys(options.api_keys), accounting_);
    const auto buffered_bytes =
        static_cast<size_t>(kMaxBufferedBytes * engine::MemoryScale(max_concurrent_requests_));
    builder.SetResourceQuota(
        grpc::ResourceQuota().Resize(buffered_bytes).SetMaxThreads(kMaxReflectionThreads));
    builder.AddChannelArgument(GRPC_ARG_MAX_ALLOWED_INCOMING_CONNECTIONS,
                               net::ConnectionLimit(options));
    builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, kHandshakeTimeoutMs);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, kIdleTimeoutMs);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS,
                               std::max(kLeastCallsPerConnection, 2 * max_concurrent_requests_));
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kPingIntervalMs);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPingTimeoutMs);
    builder.AddChannelArgument(kPingTimeoutArgument, kPingTimeoutMs);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    // Otherwise a second server would share the port, and get half of the connections.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    // By default, clients that ping during a long unary call are disconnected.
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                               kMinClientPingIntervalMs);
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) return false;
    SetReady(true);
    return true;
  }

  void SetReady(bool ready) override {
    if (std::exchange(ready_, ready) == ready) return;
    for (const char* name : {"", v1::Generation::service_full_name()}) {
      server_->GetHealthCheckService()->SetServingStatus(name, ready);
    }
  }

  void RefreshCertificate() override {
    if (certificate_) certificate_->Refresh();
  }

  int port() const override { return port_; }

 private:
  const engine::Accounting& accounting_;
  const int max_concurrent_requests_;
  std::unique_ptr<grpc::Service> service_;
  std::unique_ptr<grpc::CallbackGenericService> fallback_;
  std::optional<GrpcCertificate> certificate_;
  std::unique_ptr<grpc::Server> server_;
  int port_ = 0;
  bool ready_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(const net::ListenAddress& address,
                                                              const launch::PortOptions& options,
                                                              engine::Engine& engine,
                                                              engine::ServerInfo info) {
  std::optional<GrpcCertificate> certificate;
  if (options.tls.is_set()) {
    ABSL_ASSIGN_OR_RETURN(net::TlsContext tls, net::TlsContext::Load(options.tls));
    certificate.emplace(std::move(tls));
  }
  auto server = std::make_unique<Server>(engine, std::move(info), engine::ApiKeys(options.api_keys),
                                         std::move(certificate));
  if (server->Listen(address.ToString(), options)) return server;
  return absl::UnavailableError(absl::StrCat("Cannot listen on ", address.ToString(),
                                             "; change --hostname or ", address.port_flag));
}

}  // namespace nybble::grpc_api
