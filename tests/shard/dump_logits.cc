// Takes the flags of a shard, reads token ids from standard input, and writes the fp32 logits after
// each of them to standard output. The API returns too few alternatives to measure a KL divergence.
#include <algorithm>
#include <cstdio>
#include <iostream>
#include <iterator>

#include "absl/status/status_macros.h"
#include "common/program/server_program.h"
#include "common/shard_places.h"
#include "kernels/cpu/cpu_backend.h"
#include "tests/shard/shard_group.h"

namespace nybble {
namespace {

absl::Status DumpLogits(const ServerContext& context) {
  const ServeOptions& options = context.options;
  ABSL_ASSIGN_OR_RETURN(ShardGroup group, ShardGroup::Load(options, context.model_folder, [&] {
                          return CreateCpuBackend({.threads = ThreadsOfShard(options, 0)});
                        }));
  ABSL_RETURN_IF_ERROR(group.leader().ObserveLogits([](std::span<const float> logits) {
    std::fwrite(logits.data(), sizeof(float), logits.size(), stdout);
  }));

  const std::vector<TokenId> tokens(std::istream_iterator<TokenId>(std::cin), {});
  const int length = static_cast<int>(tokens.size());
  ABSL_RETURN_IF_ERROR(group.Run({{.admissions = {{0, tokens, length}}}}).status());
  for (int position = 0; position < length; position += options.max_batch_prefill_tokens) {
    const int count = std::min(options.max_batch_prefill_tokens, length - position);
    ABSL_RETURN_IF_ERROR(
        group.Run({{.sequences = {group.Rows(0, position, count, count)}}}).status());
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace nybble

int main(int argc, char** argv) {
  return nybble::RunServerProgram(nybble::ServerRole::kShard, argc, argv, /*prepare=*/{},
                                  nybble::DumpLogits);
}
