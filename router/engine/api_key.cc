#include "router/engine/api_key.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"

namespace nybble::engine {
namespace {

constexpr std::string_view kScheme = "Bearer ";

}  // namespace

ApiKeys::ApiKeys(std::span<const launch::NamedKey> keys) {
  for (const auto& [name, secret] : keys) entries_.push_back({name, DigestOf(secret)});
}

absl::StatusOr<std::string> ApiKeys::Check(std::string_view authorization) const {
  if (entries_.empty()) return "";
  if (!absl::StartsWithIgnoreCase(authorization, kScheme)) {
    return absl::UnauthenticatedError(
        "The server needs its API key, sent as \"Authorization: Bearer KEY\"");
  }
  const Digest given = DigestOf(authorization.substr(kScheme.size()));
  for (const auto& [name, digest] : entries_) {
    if (CRYPTO_memcmp(given.data(), digest.data(), digest.size()) == 0) return name;
  }
  return absl::UnauthenticatedError("The API key is wrong");
}

ApiKeys::Digest ApiKeys::DigestOf(std::string_view key) {
  static_assert(sizeof(Digest) == SHA256_DIGEST_LENGTH);
  key = absl::StripAsciiWhitespace(key);
  Digest digest{};
  SHA256(reinterpret_cast<const unsigned char*>(key.data()), key.size(), digest.data());
  return digest;
}

}  // namespace nybble::engine
