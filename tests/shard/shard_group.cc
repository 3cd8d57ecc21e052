#include "tests/shard/shard_group.h"

#include <string>
#include <thread>
#include <utility>

#include "absl/status/status_macros.h"
#include "common/rounding.h"
#include "shard/comm/shared_memory_communicator.h"

namespace nybble {

void OnEachRank(int count, const std::function<void(int rank)>& body) {
  std::vector<std::jthread> threads;
  for (int rank = 0; rank < count; ++rank) threads.emplace_back(body, rank);
}

std::vector<std::unique_ptr<Communicator>> ConnectRanks(int count) {
  std::vector<std::unique_ptr<Communicator>> ranks(count);
  if (count == 1) {
    ranks[0] = std::make_unique<LoneCommunicator>();
    return ranks;
  }
  LocalGroup group = LocalGroup::Listen().value();
  const std::string address = group.address();
  OnEachRank(count, [&](int rank) {
    ranks[rank] = rank == 0 ? LeadSharedMemoryGroup(std::move(group), count).value()
                            : JoinSharedMemoryGroup(address, rank, count).value();
  });
  return ranks;
}

absl::StatusOr<ShardGroup> ShardGroup::Load(const ServeOptions& options,
                                            const std::filesystem::path& folder,
                                            const BackendFactory& new_backend) {
  ShardGroup group;
  group.communicators_ = ConnectRanks(options.num_shard);
  for (int rank = 0; rank < options.num_shard; ++rank) {
    ABSL_ASSIGN_OR_RETURN(group.shards_.emplace_back(),
                          Shard::Load(options, folder, rank, new_backend()));
    group.runners_.push_back(group.shards_.back()->Start(*group.communicators_[rank]));
  }
  return group;
}

SequenceStep ShardGroup::Rows(int slot, int position, int count, int scored_rows) {
  SequenceStep sequence{slot, position, count, scored_rows};
  for (int index = DivideUp(position, kPageTokens); index * kPageTokens < position + count;
       ++index) {
    const bool seals = leader().capacity().seals_pages && index > 0;
    sequence.pages.push_back({index, next_page_, seals ? next_page_ : kNoPage});
    ++next_page_;
  }
  return sequence;
}

absl::StatusOr<std::vector<ScoredToken>> ShardGroup::Run(const std::vector<Step>& steps) {
  std::vector<ScoredToken> tokens;
  absl::Status status;
  OnEachRank(static_cast<int>(runners_.size()), [&](int rank) {
    for (const Step& step : steps) runners_[rank]->Submit(step);
    for (size_t i = 0; i < steps.size(); ++i) {
      const absl::StatusOr<StepResult> result = runners_[rank]->Collect();
      if (rank != 0) continue;
      status.Update(result.status());
      if (result.ok()) tokens.insert(tokens.end(), result->tokens.begin(), result->tokens.end());
    }
  });
  ABSL_RETURN_IF_ERROR(status);
  return tokens;
}

}  // namespace nybble
