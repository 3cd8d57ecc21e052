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
  const std::unique_ptr<Rendezvous> leader = CreateSharedMemoryRendezvous();
  const std::string invitation = leader->Invite().value();
  OnEachRank(count, [&](int rank) {
    const std::unique_ptr<Rendezvous> other = CreateSharedMemoryRendezvous();
    ranks[rank] = (rank == 0 ? leader : other)->Join(invitation, {rank, count}).value();
  });
  return ranks;
}

absl::StatusOr<ShardGroup> ShardGroup::Load(const ServeOptions& options,
                                            const std::filesystem::path& folder,
                                            const DeviceFactory& open_device) {
  const int count = options.num_shard;
  ShardGroup group;
  std::vector<std::unique_ptr<Rendezvous>> rendezvous;
  for (int rank = 0; rank < count; ++rank) {
    ABSL_ASSIGN_OR_RETURN(OpenedDevice device, open_device(rank));
    ABSL_ASSIGN_OR_RETURN(group.shards_.emplace_back(),
                          Shard::Load(options, folder, rank, std::move(device.backend)));
    rendezvous.push_back(std::move(device.rendezvous));
    group.communicators_.push_back(std::make_unique<LoneCommunicator>());
  }
  const std::string invitation = count > 1 ? rendezvous.front()->Invite().value() : "";
  group.runners_.resize(count);
  const auto start = [&](int rank) -> absl::Status {
    Shard& shard = *group.shards_[rank];
    std::unique_ptr<Communicator>& shards = group.communicators_[rank];
    if (count > 1) {
      ABSL_ASSIGN_OR_RETURN(shards, rendezvous[rank]->Join(invitation, shard.membership()));
    }
    ABSL_ASSIGN_OR_RETURN(group.runners_[rank], shard.Start(*shards));
    return absl::OkStatus();
  };
  std::vector<absl::Status> statuses(count);
  OnEachRank(count, [&](int rank) { statuses[rank] = start(rank); });
  for (const absl::Status& status : statuses) ABSL_RETURN_IF_ERROR(status);
  return group;
}

absl::StatusOr<ShardGroup> ShardGroup::Load(const ServeOptions& options,
                                            const std::filesystem::path& folder,
                                            const BackendFactory& new_backend) {
  return Load(options, folder, [&](int /*rank*/) {
    return OpenedDevice{new_backend(), CreateSharedMemoryRendezvous()};
  });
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
