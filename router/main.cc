// nybble-router: queues requests, plans the shards' steps and streams the answers.
#include <sys/resource.h>

#include <cstdlib>
#include <iostream>
#include <memory>
#include <string>
#include <utility>

#include "absl/log/log.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "common/model_config.h"
#include "common/program/server_program.h"
#include "router/api/engine.h"
#include "router/api/server_info.h"
#include "router/chat/template_files.h"
#include "router/grpc/server.h"
#include "router/http/routes.h"
#include "router/http/server.h"
#include "router/listen_address.h"
#include "router/scheduler/scheduler.h"
#include "router/shards/shard_client.h"
#include "router/startup.h"
#include "router/stop_signal.h"
#include "router/text/tokenizer.h"

namespace nybble {
namespace {

// How soon the router exits after losing a shard. Open requests fail without this delay.
constexpr absl::Duration kWatchInterval = absl::Milliseconds(250);

// Each HTTP client takes a descriptor, and the usual soft limit is 1,024.
void AllowManyOpenFiles() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// TGI reads HOSTNAME. Containers set it to their own name, but these two are meant for a server.
void WarnOfHostnameVariable(const ServeOptions& options) {
  const std::string_view value = absl::NullSafeStringView(std::getenv("HOSTNAME"));
  LOG_IF(WARNING, (value == "0.0.0.0" || value == "::") && value != options.hostname)
      << "The variable HOSTNAME is ignored; to listen on all addresses, give --hostname " << value;
}

absl::StatusOr<ServerInfo> DescribeServer(const ServerContext& context, const ModelConfig& config,
                                          const ShardClient& shards) {
  const ServeOptions& options = context.options;
  ABSL_ASSIGN_OR_RETURN(RequestLimits limits, SettleLimits(options, config, shards.capacity()));
  return ServerInfo{.version = NYBBLE_VERSION,
                    .model_id = options.model.model_id,
                    .model_commit = context.model_commit,
                    .model_type = config.model_type,
                    .limits = std::move(limits),
                    .max_concurrent_requests = options.max_concurrent_requests,
                    .max_batch_prefill_tokens = options.max_batch_prefill_tokens,
                    .capacity = shards.capacity(),
                    .shards = shards.shards()};
}

// Returns OK after a stop signal, or else the failure of a shard.
absl::Status Watch(ShardClient& shards, const Scheduler& scheduler) {
  while (!AwaitStopSignal(kWatchInterval)) {
    ABSL_RETURN_IF_ERROR(shards.Poll());
    ABSL_RETURN_IF_ERROR(scheduler.status());
  }
  return absl::OkStatus();
}

absl::Status Serve(const ServeOptions& options, const ServerInfo& info, const Tokenizer& tokenizer,
                   const ChatTemplate& chat_template, ShardClient& shards) {
  Scheduler scheduler(shards, {.max_concurrent_requests = info.max_concurrent_requests,
                               .max_batch_prefill_tokens = info.max_batch_prefill_tokens});
  Engine engine(tokenizer, scheduler, info.limits, chat_template);
  const ApiKey api_key(options.api_key);
  Routes routes(engine, info, api_key);

  ListenAddress grpc_address = GrpcAddress(options);
  ListenAddress http_address = HttpAddress(options);
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<GrpcServer> grpc_server,
                        GrpcServer::Start(grpc_address, engine, info, api_key));
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<HttpServer> http_server,
                        HttpServer::Start(http_address, options.http, routes));
  grpc_address.port = grpc_server->port();
  http_address.port = http_server->port();
  for (const std::string& line : StartupReport(info)) LOG(INFO) << line;
  LOG(INFO) << "Ready: gRPC on " << grpc_address.ToString() << " and HTTP on "
            << http_address.ToString();
  if (options.print_address) std::cout << grpc_address.ToString() + "\n" << std::flush;

  absl::Status outcome = Watch(shards, scheduler);
  scheduler.Stop(outcome.ok() ? absl::UnavailableError("The server is stopping") : outcome);
  shards.Close();  // The scheduler may be waiting for a long step.
  return outcome;
}

absl::Status RunRouter(const ServerContext& context) {
  CatchStopSignals();
  AllowManyOpenFiles();
  WarnOfHostnameVariable(context.options);
  ABSL_RETURN_IF_ERROR(CheckCanListen(context.options));

  // The shards are loading meanwhile.
  ABSL_ASSIGN_OR_RETURN(const ModelConfig config,
                        ReadModelConfig(context.model_folder, context.options.max_total_tokens,
                                        context.options.rope));
  ABSL_ASSIGN_OR_RETURN(
      const std::unique_ptr<Tokenizer> tokenizer,
      Tokenizer::LoadFor(context.options.model.load_format, context.model_folder));
  ABSL_ASSIGN_OR_RETURN(const ChatTemplate chat_template,
                        LoadChatTemplate(context.options, context.model_folder, *tokenizer));
  const absl::Status& chat = chat_template.status();
  LOG_IF(WARNING, !chat.ok() && !absl::IsNotFound(chat)) << "Chat is off: " << chat.message();

  const auto stopped = [] { return AwaitStopSignal(absl::ZeroDuration()); };
  const auto shards =
      ShardClient::Connect(context.options, ModelIdentity(context, config), stopped);
  if (stopped()) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(shards.status());

  ABSL_ASSIGN_OR_RETURN(ServerInfo info, DescribeServer(context, config, **shards));
  info.has_chat_template = chat.ok();
  LOG_IF(INFO, !config.rope_choice.empty()) << "Positions: " << config.rope_choice;
  LOG_IF(WARNING, info.limits.max_total_tokens > config.context_length)
      << "--max-total-tokens " << info.limits.max_total_tokens
      << " is beyond the model's context of " << config.context_length
      << " tokens, where its output may be poor"
      << (config.position_encoding == PositionEncoding::kRotary ? "; --rope-scaling can help" : "");
  return Serve(context.options, info, *tokenizer, chat_template, **shards);
}

}  // namespace
}  // namespace nybble

int main(int argc, char** argv) {
  return nybble::RunServerProgram(nybble::ServerRole::kRouter, argc, argv, nybble::RunRouter);
}
