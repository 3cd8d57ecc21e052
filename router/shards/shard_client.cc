#include "router/shards/shard_client.h"

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/completion_queue.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "nybble/shard/v1/shard.grpc.pb.h"
#include "router/shards/messages.h"
#include "router/shards/shard_channel.h"

namespace nybble::shards {
namespace {

namespace wire = shard::v1;
using Clock = std::chrono::system_clock;  // The one that gRPC's deadlines take.

constexpr auto kConnectRetry = std::chrono::milliseconds(20);
constexpr auto kNetworkRetry = std::chrono::milliseconds(200);
constexpr auto kWaitingNotice = std::chrono::seconds(15);

// A GPU shard keeps --step-timeout itself, and knows the cause, unless it is stuck in the driver.
constexpr auto kReportingTime = std::chrono::seconds(5);
constexpr int kWarmUpTimeouts = 5;

// The tag of an operation on the completion queue: what to do when it ends.
using Completion = std::function<void(bool ok)>;

// One shard's stream. A read is always posted and writes are queued, so however large the messages,
// neither side can be stuck writing while the other is too.
class Stream {
 public:
  Stream(int rank, std::string address, const ShardChannels& channels, grpc::CompletionQueue& queue,
         bool recovering)
      : rank_(rank), address_(std::move(address)), channel_(channels.Open(address_)) {
    context_.set_wait_for_ready(true);
    if (recovering) context_.AddMetadata(launch::kRecoveringKey, "1");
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
  void RetrySoon() {
    if (Clock::now() < next_retry_) return;
    grpc::experimental::ChannelResetConnectionBackoff(channel_.get());
    if (!address_.starts_with("unix:")) next_retry_ = Clock::now() + kNetworkRetry;
  }

  // Why it cannot connect, if that is known. Only a call that does not wait is told.
  std::string ConnectionError() {
    if (channel_->GetState(/*try_to_connect=*/false) != GRPC_CHANNEL_TRANSIENT_FAILURE) return "";
    grpc::ClientContext context;
    context.set_deadline(Clock::now() + kConnectRetry);
    const grpc::Status status = wire::Shard::NewStub(channel_)->Run(&context)->Finish();
    return status.error_code() == grpc::StatusCode::UNAVAILABLE ? status.error_message() : "";
  }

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
  Clock::time_point next_retry_;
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
  GrpcShardClient(const GroupOptions& options, uint64_t epoch)
      : model_identity_(options.model_identity),
        epoch_(epoch),
        step_timeout_(options.step_timeout_seconds),
        disk_tally_(options.places.count) {}

  ~GrpcShardClient() override {
    Close();
    while (!std::ranges::all_of(streams_, &Stream::done)) HandleEvent(Clock::time_point::max());
    queue_.Shutdown();
    HandleEvent(Clock::time_point::max());  // A queue must report its shutdown before it goes.
  }

  absl::Status Handshake(const launch::ShardPlaces& places, absl::FunctionRef<bool()> give_up) {
    ABSL_ASSIGN_OR_RETURN(const std::vector<wire::Hello> hellos, ReceiveHellos(places, give_up));
    ABSL_RETURN_IF_ERROR(CheckShardsAgree(hellos));

    weights_checksum_ = hellos.front().weights_checksum();
    max_prefill_tokens_ = hellos.front().max_prefill_tokens();
    on_accelerators_ = hellos.front().on_accelerator();
    const Clock::time_point deadline = DeadlineAfter(kWarmUpTimeouts * step_timeout_);
    const absl::Time joined = absl::Now();
    wire::RunRequest join;
    join.mutable_join()->set_epoch(epoch_);
    join.mutable_join()->set_rendezvous(hellos.front().rendezvous());
    for (const wire::Hello& hello : hellos) {
      join.mutable_join()->mutable_disk_scope()->append(hello.disk_identity());
    }
    Broadcast(std::move(join));
    std::vector<wire::Ready> readies;
    for (size_t rank = 0; rank < streams_.size(); ++rank) {
      ABSL_RETURN_IF_ERROR(AwaitMessage(streams_[rank], give_up, deadline));
      ABSL_ASSIGN_OR_RETURN(const wire::RunResponse message,
                            streams_[rank].Take(wire::RunResponse::kReady));
      readies.push_back(message.ready());
      shards_.push_back(ReadDescription(hellos[rank], message.ready()));
      load_time_ = std::max(load_time_, absl::Seconds(hellos[rank].load_seconds()));
    }
    load_time_ += absl::Now() - joined;
    capacity_ = CommonCapacity(readies);
    return absl::OkStatus();
  }

  const Capacity& capacity() const override { return capacity_; }
  const std::vector<ShardDescription>& shards() const override { return shards_; }
  uint32_t weights_checksum() const override { return weights_checksum_; }
  int max_prefill_tokens() const override { return max_prefill_tokens_; }
  absl::Duration load_time() const override { return load_time_; }

  void Submit(const Step& step) override {
    wire::RunRequest message;
    WriteStepMessage(step, *message.mutable_step());
    message.mutable_step()->set_epoch(epoch_);
    Broadcast(std::move(message));
  }

  void SubmitMasks(const StepMasks& masks) override {
    wire::RunRequest message;
    WriteMasksMessage(masks, *message.mutable_masks());
    streams_.front().Write(std::move(message));
  }

  absl::StatusOr<StepResult> Collect() override {
    const Clock::time_point deadline = DeadlineAfter(step_timeout_);
    ABSL_ASSIGN_OR_RETURN(wire::RunResponse message, AwaitResult(streams_.front(), deadline));
    StepResult result = ReadResultMessage(message.result());
    if (!message.result().polled_disk()) return result;
    disk_tally_.Add(message.result(), result.disk_outcomes.emplace());
    for (size_t rank = 1; rank < streams_.size(); ++rank) {
      ABSL_ASSIGN_OR_RETURN(message, AwaitResult(streams_[rank], deadline));
      disk_tally_.Add(message.result(), *result.disk_outcomes);
    }
    return result;
  }

  absl::Status Poll() override {
    while (HandleEvent(Clock::time_point())) {
    }
    return failure_;
  }

  void Close() override {
    for (Stream& stream : streams_) stream.Cancel();
  }

 private:
  // A step on the CPU may take any time. A shard that hangs in one ends itself.
  Clock::time_point DeadlineAfter(std::chrono::seconds time) const {
    return on_accelerators_ ? Clock::now() + time + kReportingTime : Clock::time_point::max();
  }

  static absl::Status Hung(std::string_view work) {
    return absl::UnavailableError(absl::StrCat(
        "The shards have not finished ", work,
        " in the time that --step-timeout allows; a GPU or a link between them hangs"));
  }

  absl::StatusOr<wire::RunResponse> AwaitResult(Stream& stream, Clock::time_point deadline) {
    while (failure_.ok() && !stream.has_message()) {
      if (!HandleEvent(deadline)) failure_ = Hung("a step");
    }
    ABSL_RETURN_IF_ERROR(failure_);
    return stream.Take(wire::RunResponse::kResult);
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

  // In the order of ranks, so that of two routers, one gets all the shards.
  absl::StatusOr<std::vector<wire::Hello>> ReceiveHellos(const launch::ShardPlaces& places,
                                                         absl::FunctionRef<bool()> give_up) {
    const int count = places.count;
    const ShardChannels channels(places);
    std::vector<wire::Hello> hellos;
    for (int rank = 0; rank < count; ++rank) {
      Stream& stream =
          streams_.emplace_back(rank, places.Address(rank), channels, queue_, epoch_ > 0);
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
      const std::string error = stream.ConnectionError();
      if (absl::StrContainsIgnoreCase(error, "certificate verify failed")) {
        return absl::FailedPreconditionError(absl::StrCat(
            stream.name(), " has another secret; give the router and every shard the same one"));
      }
      stream.RetrySoon();
      HandleEvent(Clock::now() + kConnectRetry);
      if (Clock::now() < next_notice) continue;
      LOG(INFO) << stream.name() << " is not ready yet; waiting for it at " << stream.address()
                << (error.empty() ? "" : " (" + error + ")");
      next_notice = Clock::time_point::max();
    }
    return failure_;
  }

  const std::string model_identity_;
  const uint64_t epoch_;
  const std::chrono::seconds step_timeout_;
  DiskTally disk_tally_;
  uint32_t weights_checksum_ = 0;
  int max_prefill_tokens_ = 0;
  absl::Duration load_time_;
  bool on_accelerators_ = false;
  Capacity capacity_;
  std::vector<ShardDescription> shards_;

  grpc::CompletionQueue queue_;
  std::deque<Stream> streams_;  // By rank. A deque, because tags point into them.
  absl::Status failure_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ShardClient>> ShardClient::Connect(const GroupOptions& options,
                                                                  absl::FunctionRef<bool()> give_up,
                                                                  uint64_t epoch) {
  auto client = std::make_unique<GrpcShardClient>(options, epoch);
  ABSL_RETURN_IF_ERROR(client->Handshake(options.places, give_up));
  return client;
}

}  // namespace nybble::shards
