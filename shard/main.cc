// nybble-shard: loads one slice of a model and executes the router's steps.
#include <iostream>
#include <utility>

#include "absl/status/status_macros.h"
#include "common/program/launcher_link.h"
#include "common/program/server_program.h"
#include "common/shard_places.h"
#include "shard/gpu.h"
#include "shard/service.h"
#include "shard/shard.h"

namespace nybble {
namespace {

absl::Status Serve(const ServerContext& context) {
  ABSL_ASSIGN_OR_RETURN(OpenedDevice device, OpenDevice(context.options, context.rank));
  ABSL_ASSIGN_OR_RETURN(const auto shard, Shard::Load(context.options, context.model_folder,
                                                      context.rank, std::move(device.backend)));
  return ServeShard(*shard, *device.rendezvous, ModelIdentity(context, shard->config()),
                    ShardAddress(context.options, context.rank));
}

}  // namespace
}  // namespace nybble

int main(int argc, char** argv) {
  if (argc == 2 && std::string_view(argv[1]) == nybble::kCountGpusFlag) {
    std::cout << nybble::UsableGpuCount() << '\n';
    return 0;
  }
  return nybble::RunServerProgram(nybble::ServerRole::kShard, argc, argv, nybble::Serve);
}
