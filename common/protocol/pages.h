// The KV cache is divided into pages, which the router hands out and the shards store.

#ifndef NYBBLE_COMMON_PROTOCOL_PAGES_H_
#define NYBBLE_COMMON_PROTOCOL_PAGES_H_

#include <cstdint>

namespace nybble::inline protocol {

inline constexpr int kPageTokens = 64;
inline constexpr int kNoPage = -1;

// Recurrent layers have numbered states in place of pages. One state covers all such layers.
inline constexpr int kNoState = -1;

// The pool of the device that something is copied from or to. kHistory is the sealed pages of a
// quantized cache, and the open pages of an fp16 cache.
enum class PoolKind : int32_t { kHistory, kOpen, kState };

}  // namespace nybble::inline protocol

#endif  // NYBBLE_COMMON_PROTOCOL_PAGES_H_
