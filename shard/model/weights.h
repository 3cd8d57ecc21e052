// The weights of one shard: where they lie in the checkpoint and, once loaded, on the device.
#ifndef NYBBLE_SHARD_MODEL_WEIGHTS_H_
#define NYBBLE_SHARD_MODEL_WEIGHTS_H_

#include <memory>
#include <optional>
#include <vector>

#include "kernels/device_memory.h"
#include "kernels/matrix.h"
#include "shard/checkpoint/checkpoint.h"
#include "shard/model/partition.h"

namespace nybble {

// Rows of a matrix, or elements of a vector.
struct TensorPart {
  StoredTensor tensor;
  Range range;
};

struct VectorWeights {
  std::vector<TensorPart> parts;  // Joined end to end. None if the model has no such vector.
  DeviceSpan<const float> values;
};

struct NormWeights {
  VectorWeights weight;
  VectorWeights bias;
};

struct LinearWeights {
  std::vector<TensorPart> parts;  // Stacked, so that Q, K and V are one product.
  Range inputs;                   // This shard's columns,
  int unsplit_inputs = 0;         // out of these.
  MatrixSpec spec;
  std::unique_ptr<Matrix> matrix;
  VectorWeights bias;
};

struct LayerWeights {
  NormWeights attention_norm;
  LinearWeights qkv;
  VectorWeights query_norm;
  VectorWeights key_norm;
  LinearWeights attention_out;
  NormWeights mlp_norm;  // None if the MLP shares attention's.
  LinearWeights up;      // The gate first, if there is one.
  LinearWeights down;
};

struct ModelWeights {
  LinearWeights token_embedding;
  std::optional<LinearWeights> position_embedding;
  std::vector<LayerWeights> layers;
  NormWeights final_norm;
  std::optional<LinearWeights> untied_head;

  const LinearWeights& head() const { return untied_head ? *untied_head : token_embedding; }

  // In the order that a step reads them.
  std::vector<LinearWeights*> Linears();
  std::vector<VectorWeights*> Vectors();
};

}  // namespace nybble

#endif  // NYBBLE_SHARD_MODEL_WEIGHTS_H_
