// What the layers of a model ask of the KV cache.

#ifndef NYBBLE_SHARD_STATE_CACHE_SHAPE_H_
#define NYBBLE_SHARD_STATE_CACHE_SHAPE_H_

#include <cstddef>
#include <vector>

#include "common/model/kv_format.h"

namespace nybble::state {

// A layer that keeps keys and values.
struct KvLayer {
  int window = 0;         // The positions that a query sees, its own included. 0 sees everything.
  int kv_heads = 0;       // Of this shard.
  int most_kv_heads = 0;  // Of any shard. The plan uses it, so that all shards plan alike.
  int head_size = 0;
};

struct CacheShape {
  KvFormat format = KvFormat::kFp16;
  std::vector<KvLayer> layers;  // KvCache::Layer takes an index into this list.
  size_t state_floats = 0;      // Of one sequence, over all recurrent layers.
};

}  // namespace nybble::state

#endif  // NYBBLE_SHARD_STATE_CACHE_SHAPE_H_
