// Times decode steps deep in a sequence whose cache is filled with copies of one real page.
// Takes the flags of a shard, and decodes just below --max-total-tokens. With --kv-host-memory, the
// pages are in the host tier. Prints the seconds of a step, the bytes of cache that it reads, and
// the peak resident bytes.
#include <sys/resource.h>

#include <algorithm>
#include <iostream>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "common/program/server_program.h"
#include "common/shard_places.h"
#include "kernels/cpu/cpu_backend.h"
#include "tests/shard/shard_group.h"

namespace nybble {
namespace {

constexpr int kSteps = 9;

absl::Status DecodeAtDepth(const ServerContext& context) {
  ServeOptions options = context.options;
  const bool on_host = options.kv_host_memory > 0;
  if (!on_host) options.kv_host_memory = 16 << 20;  // The copies pass through it.
  ABSL_ASSIGN_OR_RETURN(ShardGroup group, ShardGroup::Load(options, context.model_folder, [&] {
                          return CreateCpuBackend({.threads = ThreadsOfShard(options, 0)});
                        }));
  const int pages = (*options.max_total_tokens - kSteps - 1) / kPageTokens;
  const int depth = pages * kPageTokens;
  std::vector<TokenId> tokens(depth + 1);
  for (int i = 0; i <= depth; ++i) tokens[i] = i % 251;
  ABSL_RETURN_IF_ERROR(group
                           .Run({{.admissions = {{0, tokens, depth + 1}},
                                  .sequences = {group.Rows(0, 0, 2 * kPageTokens, 0)}}})
                           .status());

  // Page 1 of the sequence is page 1 of its pool.
  const bool seals = group.capacity().seals_pages;
  Step step{.sequences = {{.position = depth, .token_count = 1, .scored_rows = 1}},
            .moves = {{.device_page = 1, .host_page = 0, .to_host = true}},
            .reads_host_pages = on_host};
  for (int index = 2; index < pages; ++index) {
    step.moves.push_back(on_host ? PageMove{1, index, true} : PageMove{index, 0, false});
    PageAssignment& page = step.sequences.front().pages.emplace_back(index);
    (on_host ? page.host_page : seals ? page.sealed_page : page.open_page) = index;
  }
  const int last = on_host ? 2 : pages;
  step.sequences.front().pages.push_back(seals ? PageAssignment{pages, 1, 0}
                                               : PageAssignment{pages, last});

  std::vector<double> seconds;
  for (int i = 0; i <= kSteps; ++i) {
    const absl::Time start = absl::Now();
    ABSL_RETURN_IF_ERROR(group.Run({step}).status());
    if (i > 0) seconds.push_back(absl::ToDoubleSeconds(absl::Now() - start));
    step.moves.clear();
    step.sequences = {{.position = depth + i + 1, .token_count = 1, .scored_rows = 1}};
  }
  std::ranges::sort(seconds);
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  std::cout << seconds[kSteps / 2] << ' ' << pages * group.report(0).page_bytes << ' '
            << usage.ru_maxrss * 1024 << '\n';
  return absl::OkStatus();
}

}  // namespace
}  // namespace nybble

int main(int argc, char** argv) {
  return nybble::RunServerProgram(nybble::ServerRole::kShard, argc, argv, nybble::DecodeAtDepth);
}
