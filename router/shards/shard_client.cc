#include "router/shards/shard_client.h"

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/completion_queue.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/support/channel_arguments.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/shard_places.h"
#include "nybble/shard/v1/shard.grpc.pb.h"
#include "router/shards/messages.h"

namespace nybble {
namespace {

namespace wire = shard::v1;
using Clock = std::chrono::system_clock;  // The one that gRPC's deadlines take.

constexpr auto kConnectRetry = std::chrono::milliseconds(20);
constexpr auto kWaitingNotice = std::chrono::seconds(15);

// A GPU shard keeps --step-timeout itself, and knows the cause, unless it is stuck in a launch.
constexpr auto kReportingTime = std::chrono::seconds(5);
constexpr int kWarmUpTimeouts = 5;

// A shard answers pings even during a step, so only a frozen one misses them.
constexpr int kPingIntervalMs = 5'000;
constexpr int kPingTimeoutMs = 15'000;

std::shared_ptr<grpc::Channel> MakeChannel(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);  // They would keep a copy of what is sent.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kPingIntervalMs);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPingTimeoutMs);
  arguments.SetInt("grpc.http2.ping_timeout_ms", kPingTimeoutMs);  // For pings of any other kind.
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
}

// The tag of an operation on the completion queue: what to do when it ends.
using Completion = std::function<void(bool ok)>;

// One shard's stream. A read is always posted and writes are queued, so however large the messages,
// neither side can be stuck writing while the other is too.
class Stream {
 public:
  Stream(int rank, std::string address, grpc::CompletionQueue& queue)
      : rank_(rank), address_(std::move(address)), channel_(MakeChannel(address_)) {
    context_.set_wait_for_ready(true);
    call_ = wire::Shard::NewStub(channel_)->AsyncRun(&context_, &queue, &on_start_);
  }

  void Write(wire::RunRequest message) {
    if (ending_) return;
    outbox_.push_back(std::move(message));
    if (outbox_.size() == 1) call_->Write(outbox_.front(), &on_write_);
  }

  bool has_message() const { return !inbox_.empty(); }

  // Requires has_message.
  absl::StatusOr<wire::RunResponse> Take(wire::RunResponse::MessageCase expected) {
    wire::RunResponse message = std::move(inbox_.front());
    inbox_.pop_front();
    if (message.message_case() == expected) return message;
    return absl::InternalError(absl::StrCat(name(), " sent a message out of turn"));
  }

  // gRPC's own back-off starts at a second, and cannot be set below 100 ms.
  void RetryNow() { grpc::experimental::ChannelResetConnectionBackoff(channel_.get()); }

  void Cancel() { context_.TryCancel(); }

  // Why the stream has ended, or OK.
  const absl::Status& status() const { return status_; }

  // No operation is left on the completion queue.
  bool done() const { return !status_.ok() && outbox_.empty(); }

  std::string name() const { return absl::StrCat("Shard ", rank_); }
  const std::string& address() const { return address_; }

 private:
  void ReadOrFinish(bool ok) {
    if (ok) {
      call_->Read(&incoming_, &on_read_);
    } else {
      ending_ = true;
      call_->Finish(&finish_status_, &on_finish_);
    }
  }

  void OnRead(bool ok) {
    if (ok && incoming_.has_failure()) {
      reported_failure_ = incoming_.failure();
      Cancel();
    } else if (ok) {
      inbox_.push_back(std::move(incoming_));
    }
    ReadOrFinish(ok);
  }

  // A failed write needs no report: the read fails too.
  void OnWrite(bool ok) {
    outbox_.pop_front();
    if (!ok || ending_) outbox_.clear();
    if (!outbox_.empty()) call_->Write(outbox_.front(), &on_write_);
  }

  void OnFinish() {
    const std::string cause = reported_failure_.value_or(finish_status_.error_message());
    status_ = absl::UnavailableError(
        absl::StrCat(name(), " has stopped: ", cause.empty() ? "it ended its stream" : cause));
  }

  const int rank_;
  const std::string address_;
  const std::shared_ptr<grpc::Channel> channel_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientAsyncReaderWriter<wire::RunRequest, wire::RunResponse>> call_;

  std::deque<wire::RunRequest> outbox_;  // The first is being written.
  std::deque<wire::RunResponse> inbox_;
  wire::RunResponse incoming_;
  bool ending_ = false;
  std::optional<std::string> reported_failure_;
  grpc::Status finish_status_;
  absl::Status status_;

  Completion on_start_ = [this](bool ok) { ReadOrFinish(ok); };
  Completion on_read_ = [this](bool ok) { OnRead(ok); };
  Completion on_write_ = [this](bool ok) { OnWrite(ok); };
  Completion on_finish_ = [this](bool /*ok*/) { OnFinish(); };
};

class GrpcShardClient final : public ShardClient {
 public:
  GrpcShardClient(const ServeOptions& options, std::string model_identity)
      : model_identity_(std::move(model_identity)), step_timeout_(options.step_timeout) {
    for (int rank = 0; rank < options.num_shard; ++rank) {
      streams_.emplace_back(rank, ShardAddress(options, rank), queue_);
    }
  }

  ~GrpcShardClient() override {
    Close();
    while (!std::ranges::all_of(streams_, &Stream::done)) HandleEvent(Clock::time_point::max());
    queue_.Shutdown();
    HandleEvent(Clock::time_point::max());  // A queue must report its shutdown before it goes.
  }

  absl::Status Handshake(absl::FunctionRef<bool()> give_up) {
    ABSL_ASSIGN_OR_RETURN(const std::vector<wire::Hello> hellos, ReceiveHellos(give_up));
    ABSL_RETURN_IF_ERROR(CheckShardsAgree(hellos));

    on_accelerators_ = hellos.front().on_accelerator();
    const Clock::time_point deadline = DeadlineAfter(kWarmUpTimeouts * step_timeout_);
    wire::RunRequest join;
    join.mutable_join()->set_rendezvous(hellos.front().rendezvous());
    Broadcast(std::move(join));
    std::vector<wire::Ready> readies;
    for (size_t rank = 0; rank < streams_.size(); ++rank) {
      ABSL_RETURN_IF_ERROR(AwaitMessage(streams_[rank], give_up, deadline));
      ABSL_ASSIGN_OR_RETURN(const wire::RunResponse message,
                            streams_[rank].Take(wire::RunResponse::kReady));
      readies.push_back(message.ready());
      shards_.push_back(ReadDescription(hellos[rank], message.ready()));
    }
    capacity_ = CommonCapacity(readies);
    return absl::OkStatus();
  }

  const Capacity& capacity() const override { return capacity_; }
  const std::vector<ShardDescription>& shards() const override { return shards_; }

  void Submit(const Step& step) override {
    wire::RunRequest message;
    WriteStepMessage(step, *message.mutable_step());
    const std::scoped_lock lock(mutex_);
    Broadcast(std::move(message));
  }

  absl::StatusOr<StepResult> Collect() override {
    const std::scoped_lock lock(mutex_);
    Stream& first = streams_.front();
    const Clock::time_point deadline = DeadlineAfter(step_timeout_);
    while (failure_.ok() && !first.has_message()) {
      if (!HandleEvent(deadline)) failure_ = Hung("a step");
    }
    ABSL_RETURN_IF_ERROR(failure_);
    ABSL_ASSIGN_OR_RETURN(const wire::RunResponse message, first.Take(wire::RunResponse::kResult));
    return ReadResultMessage(message.result());
  }

  absl::Status Poll() override {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock.owns_lock()) return absl::OkStatus();  // Collect is watching.
    while (HandleEvent(Clock::time_point())) {
    }
    return failure_;
  }

  void Close() override {
    for (Stream& stream : streams_) stream.Cancel();
  }

 private:
  // A step on the CPU may take any time, and only a dead or frozen process can hold it up.
  Clock::time_point DeadlineAfter(std::chrono::seconds time) const {
    return on_accelerators_ ? Clock::now() + time + kReportingTime : Clock::time_point::max();
  }

  static absl::Status Hung(std::string_view work) {
    return absl::UnavailableError(absl::StrCat(
        "The shards have not finished ", work,
        " in the time that --step-timeout allows; a GPU or a link between them hangs"));
  }

  // Returns false if nothing has happened by `deadline`.
  bool HandleEvent(Clock::time_point deadline) {
    void* tag = nullptr;
    bool ok = false;
    if (queue_.AsyncNext(&tag, &ok, deadline) != grpc::CompletionQueue::GOT_EVENT) return false;
    (*static_cast<Completion*>(tag))(ok);
    for (const Stream& stream : streams_) failure_.Update(stream.status());
    return true;
  }

  void Broadcast(wire::RunRequest message) {
    for (size_t rank = 1; rank < streams_.size(); ++rank) streams_[rank].Write(message);
    streams_.front().Write(std::move(message));
  }

  absl::StatusOr<std::vector<wire::Hello>> ReceiveHellos(absl::FunctionRef<bool()> give_up) {
    const int count = static_cast<int>(streams_.size());
    std::vector<wire::Hello> hellos;
    for (int rank = 0; rank < count; ++rank) {
      Stream& stream = streams_[rank];
      ABSL_RETURN_IF_ERROR(AwaitMessage(stream, give_up));
      ABSL_ASSIGN_OR_RETURN(const wire::RunResponse message,
                            stream.Take(wire::RunResponse::kHello));
      if (const absl::Status checked = CheckHello(message.hello(), rank, count, model_identity_);
          !checked.ok()) {
        return absl::Status(checked.code(), absl::StrCat(stream.name(), " ", checked.message()));
      }
      hellos.push_back(message.hello());
    }
    return hellos;
  }

  // For the handshake, when the shard may not be listening yet.
  absl::Status AwaitMessage(Stream& stream, absl::FunctionRef<bool()> give_up,
                            Clock::time_point deadline = Clock::time_point::max()) {
    Clock::time_point next_notice = Clock::now() + kWaitingNotice;
    while (failure_.ok() && !stream.has_message()) {
      if (give_up()) return absl::CancelledError("Stopped while waiting for the shards");
      if (Clock::now() > deadline) return Hung("warming up");
      stream.RetryNow();
      HandleEvent(Clock::now() + kConnectRetry);
      if (Clock::now() < next_notice) continue;
      LOG(INFO) << stream.name() << " is not ready yet; waiting for it at " << stream.address();
      next_notice = Clock::time_point::max();
    }
    return failure_;
  }

  const std::string model_identity_;
  const std::chrono::seconds step_timeout_;
  bool on_accelerators_ = false;
  Capacity capacity_;
  std::vector<ShardDescription> shards_;

  std::mutex mutex_;  // Held by the thread that uses the rest. Only Stream::Cancel needs no lock.
  grpc::CompletionQueue queue_;
  std::deque<Stream> streams_;  // By rank. A deque, because tags point into them.
  absl::Status failure_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ShardClient>> ShardClient::Connect(
    const ServeOptions& options, std::string model_identity, absl::FunctionRef<bool()> give_up) {
  auto client = std::make_unique<GrpcShardClient>(options, std::move(model_identity));
  ABSL_RETURN_IF_ERROR(client->Handshake(give_up));
  return client;
}

}  // namespace nybble
