#include "shard/service.h"

#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "nybble/shard/v1/shard.grpc.pb.h"
#include "shard/comm/shared_memory_communicator.h"

namespace nybble {
namespace {

namespace wire = shard::v1;
using Stream = grpc::ServerReaderWriter<wire::RunResponse, wire::RunRequest>;

void ToWire(const ShardReport& report, wire::Hello& hello) {
  hello.set_protocol_version(kShardProtocolVersion);
  hello.set_rank(report.rank);
  hello.set_shard_count(report.shard_count);
  wire::Capacity& capacity = *hello.mutable_capacity();
  capacity.set_slots(report.capacity.slots);
  capacity.set_open_pages(report.capacity.open_pages);
  capacity.set_sealed_pages(report.capacity.sealed_pages);
  capacity.set_seals_pages(report.capacity.seals_pages);
  capacity.set_max_step_tokens(report.capacity.max_step_tokens);
  capacity.set_max_total_tokens(report.capacity.max_total_tokens);
  hello.set_device(report.device);
  hello.set_weight_format(WeightFormatName(report.weight_format));
  hello.set_head_format(WeightFormatName(report.head_format));
  hello.set_cache_format(KvFormatName(report.cache_format));
  hello.set_query_heads(report.query_heads);
  hello.set_kv_heads(report.kv_heads);
  hello.set_weight_bytes(report.weight_bytes);
  hello.set_cache_bytes(report.cache_bytes);
  hello.set_workspace_bytes(report.workspace_bytes);
}

void ToWire(const StepResult& result, wire::StepResult& message) {
  message.set_id(result.id);
  for (const ScoredToken& token : result.tokens) {
    wire::ScoredToken& scored = *message.add_tokens();
    scored.set_id(token.id);
    scored.set_logprob(token.logprob);
    for (const TokenLogprob& alternative : token.top) {
      scored.add_top_ids(alternative.id);
      scored.add_top_logprobs(alternative.logprob);
    }
  }
}

SamplingParams FromWire(const wire::Sampling& message) {
  return {.temperature = message.temperature(),
          .top_k = message.top_k(),
          .top_p = message.top_p(),
          .typical_p = message.typical_p(),
          .repetition_penalty = message.repetition_penalty(),
          .frequency_penalty = message.frequency_penalty(),
          .presence_penalty = message.presence_penalty(),
          .seed = message.seed(),
          .choice_index = message.choice_index(),
          .min_new_tokens = message.min_new_tokens(),
          .stop_token_ids = {message.stop_token_ids().begin(), message.stop_token_ids().end()},
          .top_n = message.top_n()};
}

Step FromWire(const wire::Step& message) {
  Step step{.epoch = message.epoch(), .id = message.id()};
  for (const wire::Admission& admission : message.admissions()) {
    step.admissions.push_back({admission.slot(),
                               {admission.tokens().begin(), admission.tokens().end()},
                               admission.prompt_length(),
                               FromWire(admission.sampling())});
  }
  for (const wire::SequenceStep& sequence : message.sequences()) {
    step.sequences.push_back(
        {sequence.slot(), sequence.position(), sequence.token_count(), sequence.scored_rows()});
    for (const wire::PageAssignment& page : sequence.pages()) {
      step.sequences.back().pages.push_back({page.index(), page.open_page(), page.sealed_page()});
    }
  }
  return step;
}

// The synchronous API makes the handler's thread a compute worker. With the callback API, spinning
// workers starve gRPC's own threads.
class ShardService final : public wire::Shard::Service {
 public:
  ShardService(Shard& shard, std::string model_identity)
      : shard_(shard), model_identity_(std::move(model_identity)) {}

  grpc::Status Run(grpc::ServerContext* /*context*/, Stream* stream) override {
    const std::unique_lock lock(in_use_, std::try_to_lock);
    const absl::Status status =
        lock ? Serve(*stream) : absl::FailedPreconditionError("it already serves another router");
    return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
  }

 private:
  absl::Status Serve(Stream& stream) {
    const ShardReport& report = shard_.report();
    wire::RunResponse response;
    ToWire(report, *response.mutable_hello());
    response.mutable_hello()->set_model_identity(model_identity_);
    std::optional<LocalGroup> group;
    if (report.rank == 0 && report.shard_count > 1) {
      ABSL_ASSIGN_OR_RETURN(group, LocalGroup::Listen());
      response.mutable_hello()->set_rendezvous(group->address());
    }
    wire::RunRequest request;
    if (!stream.Write(response) || !stream.Read(&request)) return absl::OkStatus();
    if (!request.has_join()) return absl::InternalError("the router sent a step before joining");

    ABSL_ASSIGN_OR_RETURN(const auto shards, Join(std::move(group), request.join().rendezvous()));
    response.mutable_ready();
    if (!stream.Write(response)) return absl::OkStatus();
    return RunSteps(stream, *shard_.Start(*shards), request.join().epoch());
  }

  absl::StatusOr<std::unique_ptr<Communicator>> Join(std::optional<LocalGroup> group,
                                                     const std::string& rendezvous) const {
    const ShardReport& report = shard_.report();
    if (report.shard_count == 1) return std::make_unique<LoneCommunicator>();
    if (group) return LeadSharedMemoryGroup(*std::move(group), report.shard_count);
    return JoinSharedMemoryGroup(rendezvous, report.rank, report.shard_count);
  }

  absl::Status RunSteps(Stream& stream, Executor& executor, uint64_t epoch) const {
    wire::RunRequest request;
    while (stream.Read(&request)) {
      if (!request.has_step() || request.step().epoch() != epoch) {
        return absl::InternalError("the router sent a message of another epoch");
      }
      executor.Submit(FromWire(request.step()));
      ABSL_ASSIGN_OR_RETURN(const StepResult result, executor.Collect());
      if (shard_.report().rank != 0) continue;
      wire::RunResponse response;
      ToWire(result, *response.mutable_result());
      if (!stream.Write(response)) break;
    }
    return absl::OkStatus();
  }

  Shard& shard_;
  std::string model_identity_;
  std::mutex in_use_;
};

}  // namespace

absl::Status ServeShard(Shard& shard, const std::string& model_identity,
                        const std::string& socket_path) {
  ShardService service(shard, model_identity);
  grpc::ServerBuilder builder;
  builder.AddListeningPort("unix:" + socket_path, grpc::InsecureServerCredentials());
  builder.RegisterService(&service);
  builder.SetMaxReceiveMessageSize(-1);  // The router bounds a step.
  // The router pings to notice a frozen shard.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 500);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr) {
    return absl::FailedPreconditionError(absl::StrCat(
        "cannot listen on ", socket_path, "; give --shard-uds-path a short, writable path"));
  }
  server->Wait();
  return absl::OkStatus();
}

}  // namespace nybble
