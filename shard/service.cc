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
#include "shard/step_loop.h"

namespace nybble {
namespace {

namespace wire = shard::v1;
using Stream = grpc::ServerReaderWriter<wire::RunResponse, wire::RunRequest>;

void ToWire(const ShardReport& report, wire::Hello& hello) {
  hello.set_protocol_version(kShardProtocolVersion);
  hello.set_rank(report.rank);
  hello.set_shard_count(report.shard_count);
  hello.set_max_prefill_tokens(report.max_prefill_tokens);
  hello.set_max_sequences(report.max_sequences);
  hello.set_device(report.device);
  hello.set_weight_format(WeightFormatName(report.weight_format));
  hello.set_head_format(WeightFormatName(report.head_format));
  hello.set_cache_format(KvFormatName(report.cache_format));
  hello.set_query_heads(report.query_heads);
  hello.set_kv_heads(report.kv_heads);
  hello.set_weight_bytes(report.weight_bytes);
  hello.set_workspace_bytes(report.workspace_bytes);
}

void ToWire(const ShardReport& report, wire::Ready& ready) {
  wire::Capacity& capacity = *ready.mutable_capacity();
  capacity.set_slots(report.capacity.slots);
  capacity.set_open_pages(report.capacity.open_pages);
  capacity.set_sealed_pages(report.capacity.sealed_pages);
  capacity.set_seals_pages(report.capacity.seals_pages);
  capacity.set_max_step_tokens(report.capacity.max_step_tokens);
  capacity.set_max_total_tokens(report.capacity.max_total_tokens);
  capacity.set_window(report.capacity.window);
  capacity.set_host_pages(report.capacity.host_pages);
  capacity.set_attention_depth(report.capacity.attention_depth);
  ready.set_host_cache_bytes(report.host_cache_bytes);
  ready.set_cache_bytes(report.cache_bytes);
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
  std::vector<TokenBias> logit_bias;
  for (const auto& [id, bias] : message.logit_bias()) logit_bias.push_back({id, bias});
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
          .top_n = message.top_n(),
          .logit_bias = std::move(logit_bias)};
}

Step FromWire(const wire::Step& message) {
  Step step{
      .epoch = message.epoch(), .id = message.id(), .reads_host_pages = message.reads_host_pages()};
  for (const wire::PageMove& move : message.moves()) {
    step.moves.push_back({move.device_page(), move.host_page(), move.to_host()});
  }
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
      step.sequences.back().pages.push_back(
          {page.index(), page.open_page(), page.sealed_page(), page.host_page()});
    }
  }
  return step;
}

// Ahead of the stream's own status, which waits for clean-ups that a hung device can block.
void ReportFailure(Stream& stream, const absl::Status& error) {
  wire::RunResponse response;
  response.set_failure(error.message());
  stream.Write(response);
}

// The synchronous API makes the handler's thread a compute worker. With the callback API, spinning
// workers starve gRPC's own threads.
class ShardService final : public wire::Shard::Service {
 public:
  ShardService(Shard& shard, Rendezvous& rendezvous, std::string model_identity)
      : shard_(shard), rendezvous_(rendezvous), model_identity_(std::move(model_identity)) {}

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
    response.mutable_hello()->set_on_accelerator(shard_.on_accelerator());
    if (report.rank == 0 && report.shard_count > 1) {
      ABSL_ASSIGN_OR_RETURN(*response.mutable_hello()->mutable_rendezvous(), rendezvous_.Invite());
    }
    wire::RunRequest request;
    if (!stream.Write(response) || !stream.Read(&request)) return absl::OkStatus();
    if (!request.has_join()) return absl::InternalError("the router sent a step before joining");

    std::unique_ptr<Communicator> shards = std::make_unique<LoneCommunicator>();
    if (report.shard_count > 1) {
      ABSL_ASSIGN_OR_RETURN(shards,
                            rendezvous_.Join(request.join().rendezvous(), shard_.membership()));
    }
    const absl::StatusOr<std::unique_ptr<StepRunner>> runner = shard_.Start(*shards);
    if (!runner.ok()) {
      ReportFailure(stream, runner.status());
      return runner.status();
    }
    ToWire(report, *response.mutable_ready());
    if (!stream.Write(response)) return absl::OkStatus();
    return RunSteps(stream, **runner, request.join().epoch());
  }

  absl::Status RunSteps(Stream& stream, StepRunner& runner, uint64_t epoch) const {
    absl::Status status;
    const StepChannel channel{
        .receive = [&]() -> std::optional<Step> {
          wire::RunRequest request;
          if (!stream.Read(&request)) return std::nullopt;
          if (request.has_step() && request.step().epoch() == epoch)
            return FromWire(request.step());
          status = absl::InternalError("the router sent a message of another epoch");
          return std::nullopt;
        },
        .answer =
            [&](const StepResult& result) {
              if (shard_.report().rank != 0) return;
              wire::RunResponse response;
              ToWire(result, *response.mutable_result());
              stream.Write(response);  // If the stream has ended, the next read says so.
            },
        .fail = [&](const absl::Status& error) { ReportFailure(stream, error); }};
    (shard_.on_accelerator() ? RunStepsAhead : RunStepsInTurn)(runner, channel);
    return status;
  }

  Shard& shard_;
  Rendezvous& rendezvous_;
  std::string model_identity_;
  std::mutex in_use_;
};

}  // namespace

absl::Status ServeShard(Shard& shard, Rendezvous& rendezvous, const std::string& model_identity,
                        const std::string& address) {
  ShardService service(shard, rendezvous, model_identity);
  grpc::ServerBuilder builder;
  builder.AddListeningPort(address, grpc::InsecureServerCredentials());
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.RegisterService(&service);
  builder.SetMaxReceiveMessageSize(-1);  // The router bounds a step.
  // The router pings to notice a frozen shard.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 500);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr) {
    return absl::FailedPreconditionError(absl::StrCat(
        "cannot listen on ", address,
        address.starts_with("unix:") ? "; give --shard-uds-path a short, writable path"
                                     : "; --shard-addresses must name this host, and a free port"));
  }
  server->Wait();
  return absl::OkStatus();
}

}  // namespace nybble
