// nybble-shard: loads one slice of a model and executes the router's steps.
#include <utility>

#include "absl/status/status_macros.h"
#include "common/program/server_program.h"
#include "shard/device.h"
#include "shard/service.h"
#include "shard/shard.h"

namespace nybble {
namespace {

absl::Status Serve(const ServerContext& context) {
  ABSL_ASSIGN_OR_RETURN(auto backend, OpenDevice(context.options, context.rank));
  ABSL_ASSIGN_OR_RETURN(const auto shard, Shard::Load(context.options, context.model_folder,
                                                      context.rank, std::move(backend)));
  return ServeShard(*shard, ModelIdentity(context, shard->config()),
                    ShardSocketPath(context.options, context.rank));
}

}  // namespace
}  // namespace nybble

int main(int argc, char** argv) {
  return nybble::RunServerProgram(nybble::ServerRole::kShard, argc, argv, nybble::Serve);
}
