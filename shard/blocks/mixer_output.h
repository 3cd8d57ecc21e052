// The end of a block that mixes tokens: attention, or a recurrence.

#ifndef NYBBLE_SHARD_BLOCKS_MIXER_OUTPUT_H_
#define NYBBLE_SHARD_BLOCKS_MIXER_OUTPUT_H_

#include <optional>
#include <string_view>

#include "shard/blocks/block.h"

namespace nybble::blocks {

// The last layer that writes keys and values or a recurrent state. Nothing after that write matters
// to later steps.
int LastStateWriter(const ModelConfig& config);

// The projection back to the residual stream. In the layer of LastStateWriter, it takes only the
// scored rows.
class MixerOutput {
 public:
  MixerOutput() = default;
  // `cols` are this shard's share of the `inputs`.
  MixerOutput(std::string_view module, int inputs, load::Range cols, bool has_bias,
              const BlockSite& site);

  // If not, the block can stop once it has written its state, and return no rows.
  bool IsNeeded(const Pass& pass) const { return !scored_in_ || pass.batch.scored.size > 0; }

  // Where the block puts the projection's input.
  Tensor Input(const Pass& pass, int rows) const {
    return pass.plan.workspace.Get(projection_.in, rows);
  }

  Tensor Enqueue(const Pass& pass, const Tensor& in) const;

 private:
  Projection projection_;
  std::optional<Workspace::Buffer> scored_in_;
};

}  // namespace nybble::blocks

#endif  // NYBBLE_SHARD_BLOCKS_MIXER_OUTPUT_H_
