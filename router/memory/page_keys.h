// Names KV pages by their content, for the prefix cache.
#ifndef NYBBLE_ROUTER_MEMORY_PAGE_KEYS_H_
#define NYBBLE_ROUTER_MEMORY_PAGE_KEYS_H_

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/base/token_id.h"

namespace nybble::memory {

// A hash of a salt, the adapter, the choice of RoPE frequencies, and every token up to the end of a
// page. It is SHA-256, so that no client can craft a prompt that is taken for another's.
using PageKey = std::array<uint8_t, 32>;

// The keys of one sequence's full pages.
class PageKeys {
 public:
  PageKeys() = default;  // For a sequence that shares no pages: it never gets a key.
  PageKeys(const std::string& salt, int32_t adapter);

  // Adds a key for each further page that `tokens` fill. They begin with those of the last call.
  void Extend(std::span<const TokenId> tokens);

  // Drops the keys. Those that follow name pages computed with the frequencies of long sequences.
  void SwitchRope();

  bool shares() const { return root_.has_value(); }
  int size() const { return static_cast<int>(keys_.size()); }
  const PageKey& operator[](int index) const { return keys_[index]; }

 private:
  std::optional<PageKey> root_;
  std::vector<PageKey> keys_;
};

}  // namespace nybble::memory

#endif  // NYBBLE_ROUTER_MEMORY_PAGE_KEYS_H_
