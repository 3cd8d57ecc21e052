#include "shard/server/in_process_shards.h"

#include <string>
#include <thread>
#include <utility>

#include "absl/status/status_macros.h"

namespace nybble::shard {

void OnEachRank(int count, const std::function<void(int rank)>& body) {
  std::vector<std::jthread> threads;
  for (int rank = 1; rank < count; ++rank) threads.emplace_back(body, rank);
  body(0);
}

absl::Status InProcessShards::Start(const launch::ServeOptions& options,
                                    const source::ModelSource& model,
                                    const DeviceFactory& open_device) {
  const int count = options.num_shard;
  std::vector<std::unique_ptr<comm::Rendezvous>> rendezvous;
  for (int rank = 0; rank < count; ++rank) {
    ABSL_ASSIGN_OR_RETURN(OpenedDevice device, open_device(rank));
    ABSL_ASSIGN_OR_RETURN(shards_.emplace_back(),
                          Shard::Load(options, model, rank, std::move(device.backend)));
    rendezvous.push_back(std::move(device.rendezvous));
    communicators_.push_back(std::make_unique<comm::LoneCommunicator>());
  }
  std::string invitation;
  if (count > 1) {
    ABSL_ASSIGN_OR_RETURN(invitation, rendezvous.front()->Invite());
  }
  runners_.resize(count);
  const auto start = [&](int rank) -> absl::Status {
    Shard& shard = *shards_[rank];
    if (count > 1) {
      ABSL_ASSIGN_OR_RETURN(communicators_[rank],
                            rendezvous[rank]->Join(invitation, shard.membership()));
    }
    ABSL_ASSIGN_OR_RETURN(runners_[rank], shard.Start(*communicators_[rank]));
    return absl::OkStatus();
  };
  std::vector<absl::Status> statuses(count);
  OnEachRank(count, [&](int rank) { statuses[rank] = start(rank); });
  for (const absl::Status& status : statuses) ABSL_RETURN_IF_ERROR(status);
  capacity_ = leader().capacity();
  for (const auto& runner : runners_) capacity_.LowerTo(runner->capacity());
  return absl::OkStatus();
}

absl::StatusOr<StepResult> InProcessShards::Collect() {
  std::vector<absl::StatusOr<StepResult>> results(count());
  OnEachRank(count(), [&](int rank) {
    runner(rank).Submit(steps_.front());
    if (runner(rank).awaits_masks()) runner(rank).SubmitMasks(masks_.front());
    results[rank] = runner(rank).Collect();
  });
  if (steps_.front().masked) masks_.pop_front();
  steps_.pop_front();
  for (const auto& result : results) ABSL_RETURN_IF_ERROR(result.status());
  return std::move(results.front());
}

}  // namespace nybble::shard
