// One LoRA adapter, with its file mapped and its tensors matched with the linears of a model.

#ifndef NYBBLE_SHARD_LOAD_ADAPTER_H_
#define NYBBLE_SHARD_LOAD_ADAPTER_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/model/adapters/adapter_config.h"
#include "common/model/model_config.h"
#include "common/model/source/model_options.h"
#include "shard/load/checkpoint/checkpoint.h"

namespace nybble::load {

// What an adapter adds to one linear: scale * B A.
struct LowRankUpdate {
  StoredTensor a;  // [rank][inputs]
  StoredTensor b;  // [outputs][rank]
  LowRank low_rank;
  std::optional<StoredTensor> base_copy;  // As in AdaptedModule.
};

struct Adapter {
  source::AdapterOption option;
  std::unique_ptr<Checkpoint> file;
  std::map<std::string, LowRankUpdate> updates;  // By BareModuleName.
  uint32_t checksum = 0;                         // Of every weight and scale of `updates`.
};

// The options must have their folders. An error names the adapter.
absl::StatusOr<std::vector<Adapter>> OpenAdapters(std::span<const source::AdapterOption> options,
                                                  const ModelConfig& model);

}  // namespace nybble::load

#endif  // NYBBLE_SHARD_LOAD_ADAPTER_H_
