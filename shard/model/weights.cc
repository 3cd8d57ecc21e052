#include "shard/model/weights.h"

namespace nybble {

std::vector<LinearWeights*> ModelWeights::Linears() {
  std::vector<LinearWeights*> linears;
  if (position_embedding) linears.push_back(&*position_embedding);
  for (LayerWeights& layer : layers) {
    linears.insert(linears.end(), {&layer.qkv, &layer.attention_out, &layer.up, &layer.down});
  }
  if (untied_head) linears.push_back(&*untied_head);
  linears.push_back(&token_embedding);
  return linears;
}

std::vector<VectorWeights*> ModelWeights::Vectors() {
  std::vector<VectorWeights*> vectors = {&final_norm.weight, &final_norm.bias};
  for (LayerWeights& layer : layers) {
    vectors.insert(vectors.end(),
                   {&layer.attention_norm.weight, &layer.attention_norm.bias, &layer.query_norm,
                    &layer.key_norm, &layer.mlp_norm.weight, &layer.mlp_norm.bias});
  }
  for (LinearWeights* linear : Linears()) vectors.push_back(&linear->bias);
  return vectors;
}

}  // namespace nybble
