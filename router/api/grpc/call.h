// What every call to the gRPC service does: reads its request, and counts its response's memory.
#ifndef NYBBLE_ROUTER_API_GRPC_CALL_H_
#define NYBBLE_ROUTER_API_GRPC_CALL_H_

#include <grpc/grpc.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/byte_buffer.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/request_id.h"
#include "router/api/grpc/security.h"
#include "router/api/grpc/wire.h"
#include "router/engine/allocation.h"
#include "router/engine/api_key.h"
#include "router/engine/engine.h"
#include "router/engine/request_size.h"

namespace nybble::grpc_api {

inline grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

// A call owns itself until gRPC is done with it, which is after Finish. Jobs share it, and may
// outlast that.
template <typename Reactor, typename Request>
class Call : public Reactor, public std::enable_shared_from_this<Call<Reactor, Request>> {
 public:
  Call(grpc::CallbackServerContext& context, engine::Engine& engine)
      : context_(&context), engine_(engine) {}

  Reactor* Start(std::string_view method, const grpc::ByteBuffer& request,
                 const engine::ApiKeys& api_keys) {
    self_ = this->shared_from_this();
    identity_ = engine::MakeRequestContext(RequestIdFor(MetadataOf(*context_, "x-request-id")),
                                           absl::StrCat("nybble.v1.Generation/", method),
                                           MetadataOf(*context_, "traceparent"),
                                           MetadataOf(*context_, "tracestate"));
    context_->AddTrailingMetadata("x-request-id", identity_.id);
    authorization_ = MetadataOf(*context_, "authorization");
    absl::StatusOr<std::string> key_name = api_keys.Check(authorization_);
    if (!key_name.ok()) {
      Refuse(key_name.status());
      return this;
    }
    identity_.key_name = *std::move(key_name);
    Open();
    const absl::Status status = engine::CatchFailedAllocation([&] { Read(TakeBytes(request)); });
    if (!status.ok()) Fail(status);
    return this;
  }

  void OnCancel() override {
    left_ = true;
    FinishOnce(absl::CancelledError());
  }

  void OnDone() override {
    const auto last_owner = std::move(self_);
    const std::scoped_lock lock(context_mutex_);
    left_ = true;
    context_ = nullptr;
    unsent_ = nullptr;
  }

 protected:
  virtual engine::WorkQueue::Lane lane() const { return engine::WorkQueue::Lane::kGenerate; }
  virtual void Open() {}                           // The key is right. On gRPC's thread.
  virtual void Serve(const Request& request) = 0;  // On any thread.
  virtual void Fail(const absl::Status& error) { Refuse(error); }

  void Refuse(const absl::Status& error) {
    engine_.accounting().ReportRefusal(identity_, HttpStatusOf(error));
    FinishOnce(error);
  }

  void FinishOnce(const absl::Status& status) {
    grpc::Status converted = ToGrpc(status);
    if (!finished_.exchange(true)) this->Finish(std::move(converted));
  }

  // Ends a unary call. `response` is gRPC's, and is gone once the call has finished.
  void Respond(const google::protobuf::Message& message, grpc::ByteBuffer& response) {
    grpc::ByteBuffer bytes = SerializeMessage(message);
    CountUnsent(bytes.Length());
    if (finished_.exchange(true)) return;
    response.Swap(&bytes);
    this->Finish(grpc::Status::OK);
  }

  // For a message that is about to be sent. gRPC does not tell how much of one has left, so its
  // client counts as stalled from when a slow link would have carried it all.
  void CountUnsent(size_t bytes) {
    constexpr std::chrono::microseconds kTimeOfByte{1};
    engine::Backlog& responses = engine_.accounting().responses;
    {
      const std::scoped_lock lock(context_mutex_);
      unsent_ = responses.Enter(0, [weak = this->weak_from_this()](const absl::Status& why) {
        if (const auto self = weak.lock()) self->Drop(why);
      });
      unsent_->Update(engine::kCallBytes + bytes,
                      engine::Backlog::Clock::now() + static_cast<int64_t>(bytes) * kTimeOfByte);
    }
    responses.Shed();
  }

  // That message has been sent, and the call goes on.
  void ForgetUnsent() {
    const std::scoped_lock lock(context_mutex_);
    unsent_ = nullptr;
  }

  std::function<bool()> HasLeft() {
    return [self = this->shared_from_this()] { return self->left_.load(); };
  }
  void NoteLeaving() { left_ = true; }

  engine::Engine& engine() const { return engine_; }
  const engine::RequestContext& identity() const { return identity_; }
  const std::string& authorization() const { return authorization_; }

 private:
  static int HttpStatusOf(const absl::Status& error) {
    if (absl::IsUnauthenticated(error)) return 401;
    if (absl::IsResourceExhausted(error)) return 429;
    return absl::IsUnavailable(error) ? 503 : 400;
  }

  void Read(std::string bytes) {
    const size_t size = bytes.size();
    engine_.ReadRequest(
        lane(), size, HasLeft(),
        [this, bytes = std::move(bytes)] {
          Request request;
          const absl::Status parsed = ParseMessage(bytes, request);
          parsed.ok() ? Serve(request) : Fail(parsed);
        },
        [self = this->shared_from_this()](const absl::Status& error) { self->Fail(error); });
  }

  void Drop(const absl::Status& why) {
    const std::scoped_lock lock(context_mutex_);
    if (context_ == nullptr) return;
    engine_.accounting().ReportDrop(identity_.id, why.message());
    grpc_call_cancel_with_status(context_->c_call(), static_cast<grpc_status_code>(why.code()),
                                 std::string(why.message()).c_str(), nullptr);
  }

  std::recursive_mutex context_mutex_;    // Cancelling may call back on its own thread.
  grpc::CallbackServerContext* context_;  // Null once gRPC is done.
  std::unique_ptr<engine::Backlog::Entry> unsent_;

  engine::Engine& engine_;
  engine::RequestContext identity_;
  std::string authorization_;
  std::shared_ptr<Call> self_;
  std::atomic<bool> left_ = false;
  std::atomic<bool> finished_ = false;  // Nothing may throw between setting it and Finish.
};

}  // namespace nybble::grpc_api

#endif  // NYBBLE_ROUTER_API_GRPC_CALL_H_
