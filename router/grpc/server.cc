#include "router/grpc/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "nybble/v1/generation.grpc.pb.h"
#include "router/grpc/messages.h"
#include "router/grpc/security.h"

namespace nybble {
namespace {

// Above kMaxInputBytes, so that a prompt somewhat too long is refused by its field's name.
constexpr int kMaxMessageBytes = 2 * kMaxInputBytes;

constexpr int kMinClientPingIntervalMs = 5'000;
// Keeps proxies from closing a stream that waits, and finds clients that have vanished.
constexpr int kPingIntervalMs = 20'000;
constexpr int kPingTimeoutMs = 600'000;  // A blocking client answers only while it reads.

// Of messages on their way in, over all connections. Beyond it, gRPC ends calls.
constexpr size_t kMaxBufferedBytes = size_t{512} << 20;
constexpr int kLeastCallsPerConnection = 2048;

constexpr auto kShutdownGrace = std::chrono::milliseconds(500);

grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

RequestContext Identify(grpc::CallbackServerContext& context, std::string_view method) {
  RequestContext request{.id = RequestIdFor(MetadataOf(context, "x-request-id")),
                         .route = absl::StrCat(v1::Generation::service_full_name(), "/", method),
                         .traceparent = std::string(MetadataOf(context, "traceparent"))};
  context.AddTrailingMetadata("x-request-id", request.id);
  return request;
}

// What the unary and the streaming call share. A call owns itself until gRPC is done with it, which
// is after Finish; the Generation may wake it at any time, and so has only a weak pointer.
template <typename Reactor>
class GenerateCall : public Reactor {
 public:
  GenerateCall(const grpc::CallbackServerContext& context, Engine& engine)
      : deadline_(context.deadline()), engine_(engine) {}

  static Reactor* Start(const std::shared_ptr<GenerateCall>& call, RawRequest request,
                        RequestContext context, Delivery delivery) {
    call->self_ = call;
    call->generation_ = std::make_shared<Generation>(call->engine_.audience(), std::move(context),
                                                     delivery, [weak = std::weak_ptr(call)] {
                                                       if (const auto alive = weak.lock())
                                                         alive->Send();
                                                     });
    call->engine_.Generate(std::move(request), call->generation_);
    return call.get();
  }

  void OnCancel() override {
    generation_->Cancel(std::chrono::system_clock::now() >= deadline_
                            ? absl::DeadlineExceededError("The deadline has passed")
                            : absl::CancelledError("The client has left"));
  }

  void OnDone() override { const auto last_owner = std::move(self_); }

 protected:
  // Sends what the generation has ready. Any number of threads may call it, at any time.
  virtual void Send() = 0;

  Generation& generation() { return *generation_; }
  const Tokenizer& tokenizer() const { return engine_.tokenizer(); }

 private:
  std::chrono::system_clock::time_point deadline_;
  Engine& engine_;
  std::shared_ptr<Generation> generation_;
  std::shared_ptr<GenerateCall> self_;
};

class UnaryCall final : public GenerateCall<grpc::ServerUnaryReactor> {
 public:
  UnaryCall(const grpc::CallbackServerContext& context, Engine& engine,
            v1::GenerateResponse& response)
      : GenerateCall(context, engine), response_(response) {}

 private:
  // With Delivery::kAtEnd, every event is ready by the first call.
  void Send() override {
    if (sent_.exchange(true)) return;
    absl::StatusOr<std::optional<TokenEvent>> next = generation().Next();
    for (; next.ok() && next->has_value(); next = generation().Next()) {
      AppendEvent(**std::move(next), tokenizer(), response_);
    }
    Finish(ToGrpc(next.status()));
  }

  v1::GenerateResponse& response_;
  std::atomic<bool> sent_ = false;
};

class StreamCall final : public GenerateCall<grpc::ServerWriteReactor<v1::GenerateStreamResponse>> {
 public:
  using GenerateCall::GenerateCall;

  void OnWriteDone(bool ok) override {
    if (!ok) OnCancel();
    {
      const std::scoped_lock lock(mutex_);
      busy_ = false;
    }
    Send();
  }

 private:
  void Send() override {
    std::unique_lock lock(mutex_);
    if (busy_) return;
    absl::StatusOr<std::optional<TokenEvent>> next = generation().Next();
    if (next.ok() && !next->has_value()) return;
    busy_ = true;
    lock.unlock();

    if (!next.ok()) {
      Finish(ToGrpc(next.status()));
      return;
    }
    const bool is_last = (*next)->summary != nullptr;
    WriteEvent(**std::move(next), tokenizer(), message_);
    if (is_last) {
      StartWriteAndFinish(&message_, grpc::WriteOptions(), grpc::Status::OK);
    } else {
      StartWrite(&message_);
    }
  }

  std::mutex mutex_;
  bool busy_ = false;  // While a write is under way, and for good once the call is finished.
  v1::GenerateStreamResponse message_;  // Belongs to the thread that set `busy_`.
};

class RefusedStream final : public grpc::ServerWriteReactor<v1::GenerateStreamResponse> {
 public:
  explicit RefusedStream(grpc::Status status) { Finish(std::move(status)); }
  void OnDone() override { delete this; }
};

grpc::ServerUnaryReactor* FinishNow(grpc::CallbackServerContext& context, grpc::Status status) {
  grpc::ServerUnaryReactor* reactor = context.DefaultReactor();
  reactor->Finish(std::move(status));
  return reactor;
}

class GenerationService final : public v1::Generation::CallbackService {
 public:
  GenerationService(Engine& engine, ServerInfo info, ApiKey api_key)
      : engine_(engine), info_(std::move(info)), api_key_(std::move(api_key)) {}

  grpc::ServerUnaryReactor* Generate(grpc::CallbackServerContext* context,
                                     const v1::GenerateRequest* request,
                                     v1::GenerateResponse* response) override {
    if (const auto key = CheckKey(*context); !key.ok()) return FinishNow(*context, key);
    return UnaryCall::Start(std::make_shared<UnaryCall>(*context, engine_, *response),
                            ReadRequest(*request), Identify(*context, "Generate"),
                            Delivery::kAtEnd);
  }

  grpc::ServerWriteReactor<v1::GenerateStreamResponse>* GenerateStream(
      grpc::CallbackServerContext* context, const v1::GenerateRequest* request) override {
    if (const auto key = CheckKey(*context); !key.ok()) return new RefusedStream(key);
    return StreamCall::Start(std::make_shared<StreamCall>(*context, engine_), ReadRequest(*request),
                             Identify(*context, "GenerateStream"), Delivery::kEachToken);
  }

  grpc::ServerUnaryReactor* Tokenize(grpc::CallbackServerContext* context,
                                     const v1::TokenizeRequest* request,
                                     v1::TokenizeResponse* response) override {
    if (const auto key = CheckKey(*context); !key.ok()) return FinishNow(*context, key);
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    engine_.Tokenize(ReadRequest(*request), [=](absl::StatusOr<Tokenized> result) {
      if (result.ok()) WriteTokens(std::move(result->tokens), *response);
      if (result.ok() && request->has_chat()) response->set_templated_text(std::move(result->text));
      reactor->Finish(ToGrpc(result.status()));
    });
    return reactor;
  }

  grpc::ServerUnaryReactor* Info(grpc::CallbackServerContext* context,
                                 const v1::InfoRequest* /*request*/,
                                 v1::InfoResponse* response) override {
    const grpc::Status key = CheckKey(*context);
    if (key.ok()) WriteInfo(info_, engine_.load(), *response);
    return FinishNow(*context, key);
  }

 private:
  grpc::Status CheckKey(const grpc::CallbackServerContext& context) const {
    return ToGrpc(api_key_.Check(MetadataOf(context, "authorization")));
  }

  Engine& engine_;
  const ServerInfo info_;
  const ApiKey api_key_;
};

class Server final : public GrpcServer {
 public:
  Server(Engine& engine, ServerInfo info, ApiKey api_key,
         std::optional<GrpcCertificate> certificate)
      : service_(engine, std::move(info), std::move(api_key)),
        certificate_(std::move(certificate)) {}

  ~Server() override {
    if (server_ == nullptr) return;
    server_->GetHealthCheckService()->Shutdown();
    server_->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
  }

  bool Listen(const std::string& address, const ServeOptions& options) {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();

    grpc::ServerBuilder builder;
    builder.AddListeningPort(
        address, certificate_ ? certificate_->Credentials() : grpc::InsecureServerCredentials(),
        &port_);
    builder.RegisterService(&service_);
    builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
    if (options.api_key.is_set()) GuardReflection(builder, ApiKey(options.api_key.value));
    builder.SetResourceQuota(grpc::ResourceQuota().Resize(kMaxBufferedBytes));
    builder.AddChannelArgument(GRPC_ARG_MAX_ALLOWED_INCOMING_CONNECTIONS, options.max_connections);
    builder.AddChannelArgument(
        GRPC_ARG_MAX_CONCURRENT_STREAMS,
        std::max(kLeastCallsPerConnection, 2 * options.max_concurrent_requests));
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kPingIntervalMs);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPingTimeoutMs);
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
  GenerationService service_;
  std::optional<GrpcCertificate> certificate_;
  std::unique_ptr<grpc::Server> server_;
  int port_ = 0;
  bool ready_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(const ListenAddress& address,
                                                              const ServeOptions& options,
                                                              Engine& engine, ServerInfo info) {
  std::optional<GrpcCertificate> certificate;
  if (options.tls.is_set()) {
    ABSL_ASSIGN_OR_RETURN(TlsContext tls, TlsContext::Load(options.tls));
    certificate.emplace(std::move(tls));
  }
  auto server = std::make_unique<Server>(engine, std::move(info), ApiKey(options.api_key.value),
                                         std::move(certificate));
  if (server->Listen(address.ToString(), options)) return server;
  return absl::UnavailableError(absl::StrCat("Cannot listen on ", address.ToString(),
                                             "; change --hostname or ", address.port_flag));
}

}  // namespace nybble
