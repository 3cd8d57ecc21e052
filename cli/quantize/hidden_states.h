// Takes the calibration text through a model one layer at a time.

#ifndef NYBBLE_CLI_QUANTIZE_HIDDEN_STATES_H_
#define NYBBLE_CLI_QUANTIZE_HIDDEN_STATES_H_

#include <functional>
#include <map>
#include <vector>

#include "absl/status/status.h"
#include "cli/corpus/corpus.h"
#include "cli/quantize/lone_layer.h"
#include "shard/blocks/decoder.h"

namespace nybble::quantize {

class HiddenStates {
 public:
  // `linear` counts the layer's linears in the order that they run. `rows` is a part of its input.
  using Observer = std::function<void(int linear, const Tensor& rows)>;

  struct Run {
    LoneLayer& layer;
    LoneLayer* kv_source = nullptr;  // The layer whose keys and values it reads, if not its own.
    // With an observer, the states stay as they are. Without, they become the layer's output.
    Observer observer;
    std::function<void(int tokens)> on_tokens;
  };

  // How many [tokens][hidden size] arrays of floats it takes to quantize a model, at most.
  static int ArrayCount(const ModelConfig& config);

  // Starts from the embeddings of `model`, which is planned from `checkpoint` and not loaded.
  HiddenStates(const blocks::Decoder& model, const load::Checkpoint& checkpoint,
               const corpus::Sequences& sequences, int threads);

  // Loads the layers' weights, so each LoneLayer serves for one call.
  absl::Status Pass(const Run& run);

 private:
  using Array = std::vector<float>;  // [tokens][hidden size]

  const ModelConfig& config_;
  const load::Checkpoint& checkpoint_;
  const corpus::Sequences& sequences_;
  int threads_;
  Array states_;
  Array embedded_;  // Only for a model with inputs for each layer.
  // The inputs of the layers whose keys and values later ones read. Those are computed again.
  std::map<int, Array> source_inputs_;
};

}  // namespace nybble::quantize

#endif  // NYBBLE_CLI_QUANTIZE_HIDDEN_STATES_H_
