// The tokens that a grammar allows next, as one bit each.

#ifndef NYBBLE_COMMON_PROTOCOL_TOKEN_MASK_H_
#define NYBBLE_COMMON_PROTOCOL_TOKEN_MASK_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "common/base/token_id.h"

namespace nybble::inline protocol {

// Token `id` is bit id % 32 of word id / 32. A mask has MaskWords words, or none if it allows every
// token. Bits past the vocabulary mean nothing.
using TokenMask = std::vector<uint32_t>;

inline constexpr int kMaskWordBits = 32;

constexpr size_t MaskWords(int vocab_size) {
  return (vocab_size + kMaskWordBits - 1) / kMaskWordBits;
}

constexpr bool IsAllowed(const uint32_t* mask, TokenId id) {
  return (mask[id / kMaskWordBits] >> (id % kMaskWordBits) & 1) != 0;
}

constexpr void SetAllowed(std::span<uint32_t> mask, TokenId id, bool allowed) {
  const uint32_t bit = uint32_t{1} << (id % kMaskWordBits);
  uint32_t& word = mask[id / kMaskWordBits];
  word = allowed ? word | bit : word & ~bit;
}

}  // namespace nybble::inline protocol

#endif  // NYBBLE_COMMON_PROTOCOL_TOKEN_MASK_H_
