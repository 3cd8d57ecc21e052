#include "router/memory/page_keys.h"

#include <openssl/sha.h>

#include <algorithm>

#include "common/protocol/pages.h"

namespace nybble::memory {
namespace {

PageKey Hash(const void* data, size_t size) {
  PageKey key;
  SHA256(static_cast<const unsigned char*>(data), size, key.data());
  return key;
}

}  // namespace

// The salt is hashed twice. With one hash, a salt made of another client's key and tokens would
// give the key of that client's page.
PageKeys::PageKeys(const std::string& salt, int32_t adapter) {
  const struct {
    PageKey salt;
    int32_t adapter;
  } scope = {Hash(salt.data(), salt.size()), adapter};
  root_ = Hash(&scope, sizeof(scope));
}

// The new root hashes the old one and an extra byte. No other input to the hash has that size, so
// the new root differs from every other root and key.
void PageKeys::SwitchRope() {
  keys_.clear();
  if (!root_) return;
  std::array<uint8_t, sizeof(PageKey) + 1> marked = {};
  std::ranges::copy(*root_, marked.begin());
  root_ = Hash(marked.data(), marked.size());
}

void PageKeys::Extend(std::span<const TokenId> tokens) {
  while (root_ && (keys_.size() + 1) * kPageTokens <= tokens.size()) {
    struct {
      PageKey before;
      std::array<TokenId, kPageTokens> tokens;
    } page = {keys_.empty() ? *root_ : keys_.back()};
    std::copy_n(&tokens[keys_.size() * kPageTokens], kPageTokens, page.tokens.begin());
    keys_.push_back(Hash(&page, sizeof(page)));
  }
}

}  // namespace nybble::memory
