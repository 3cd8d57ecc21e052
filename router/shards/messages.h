// Translates between the shard protocol and the router's types.
#ifndef NYBBLE_ROUTER_SHARDS_MESSAGES_H_
#define NYBBLE_ROUTER_SHARDS_MESSAGES_H_

#include <map>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/protocol/capacity.h"
#include "common/protocol/shard_description.h"
#include "common/protocol/step.h"
#include "nybble/shard/v1/shard.pb.h"

namespace nybble::shards {

// Whether `hello` comes from the shard that the router expects at `rank`. The message of an error
// continues "Shard N ".
absl::Status CheckHello(const shard::v1::Hello& hello, int rank, int shard_count,
                        std::string_view model_identity);

// Whether the shards have the same kind of device, formats and step limits.
absl::Status CheckShardsAgree(std::span<const shard::v1::Hello> hellos);

// What every shard of the group can do.
Capacity CommonCapacity(std::span<const shard::v1::Ready> shards);

ShardDescription ReadDescription(const shard::v1::Hello& hello, const shard::v1::Ready& ready);

void WriteStepMessage(const Step& step, shard::v1::Step& message);
void WriteMasksMessage(const StepMasks& masks, shard::v1::StepMasks& message);
StepResult ReadResultMessage(const shard::v1::StepResult& message);  // Without its disk outcomes.

// Joins the shards' outcomes of each disk task, which they may report in different steps.
class DiskTally {
 public:
  explicit DiskTally(int shard_count) : shard_count_(shard_count) {}

  // Appends the tasks that every shard has now reported to `ended`.
  void Add(const shard::v1::StepResult& message, std::vector<DiskOutcome>& ended);

 private:
  struct Partial {
    int reports = 0;
    std::vector<bool> succeeded;
  };

  int shard_count_;
  std::map<uint64_t, Partial> partial_;  // By task.
};

}  // namespace nybble::shards

#endif  // NYBBLE_ROUTER_SHARDS_MESSAGES_H_
