#include "common/launch/secrets.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <initializer_list>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/byte_size.h"
#include "common/base/text_file.h"

namespace nybble::launch {
namespace {

constexpr size_t kLeastShardSecret = 16;
constexpr size_t kMaxKeyNameBytes = 64;
constexpr size_t kMaxApiKeys = 1024;  // Each name has its own series of metrics.
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

absl::Status RefuseEmpty(std::initializer_list<const char*> variables, std::string_view guard) {
  for (const char* variable : variables) {
    if (std::getenv(variable) == nullptr) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("the variable ", variable,
                     " is empty; give it a value, or unset it to serve without ", guard));
  }
  return absl::OkStatus();
}

// Such a name needs no quoting in a log or a metric's label.
bool IsKeyName(std::string_view name) {
  return !name.empty() && name.size() <= kMaxKeyNameBytes && std::ranges::all_of(name, [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("-_.@", c);
  });
}

// Errors go on from "line N ". They do not quote the name either, which may be a misplaced key.
absl::Status AddKey(std::string_view line, std::vector<NamedKey>& keys) {
  const std::pair<std::string_view, std::string_view> parts =
      absl::StrSplit(line, absl::MaxSplits('=', 1));
  const std::string_view name = absl::StripAsciiWhitespace(parts.first);
  std::string_view secret = absl::StripAsciiWhitespace(parts.second);
  if (secret.size() >= 2 && absl::StrContains("\"'", secret.front()) &&
      secret.back() == secret.front()) {
    secret = secret.substr(1, secret.size() - 2);  // As in a .env file.
  }
  // A line with only a key in Base64 would otherwise give its padding as the secret.
  if (!IsKeyName(name) || secret.empty() || secret.starts_with('=')) {
    return absl::InvalidArgumentError(absl::StrCat("must be NAME=KEY, with a name of up to ",
                                                   kMaxKeyNameBytes, " letters, digits and -_.@"));
  }
  if (!std::ranges::all_of(secret, absl::ascii_isgraph)) {
    return absl::InvalidArgumentError(
        "must have a key of printable ASCII, without spaces or a comment after it");
  }
  if (std::ranges::count(keys, secret, &NamedKey::secret) > 0) {
    return absl::InvalidArgumentError("repeats a key, which can have only one name");
  }
  if (keys.size() == kMaxApiKeys) {
    return absl::InvalidArgumentError(absl::StrCat("is past the limit of ", kMaxApiKeys, " keys"));
  }
  keys.push_back({std::string(name), std::string(secret)});
  return absl::OkStatus();
}

absl::Status AddKeysOfFile(const std::string& path, std::vector<NamedKey>& keys) {
  ABSL_ASSIGN_OR_RETURN(const std::string text, ReadWholeFile(path, kMiB));
  if (absl::StrContains(text, '\0')) {
    return absl::InvalidArgumentError(absl::StrCat(path, " must be saved as UTF-8"));
  }
  const size_t keys_before = keys.size();
  int number = 0;
  const std::string lines =
      absl::StrReplaceAll(absl::StripPrefix(text, kByteOrderMark), {{"\r\n", "\n"}, {"\r", "\n"}});
  for (std::string_view line : absl::StrSplit(lines, '\n')) {
    ++number;
    line = absl::StripAsciiWhitespace(line);
    if (line.empty() || line.starts_with('#')) continue;
    const absl::Status added = AddKey(line, keys);
    if (added.ok()) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("line ", number, " of ", path, " ", added.message()));
  }
  if (keys.size() > keys_before) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(path, " has no keys"));
}

}  // namespace

absl::Status ReadSecret(std::string_view flag, SecretOption& secret) {
  if (!secret.is_set()) return absl::OkStatus();
  std::string source(flag);
  if (!secret.file.empty()) {
    if (!secret.value.empty()) {
      return absl::InvalidArgumentError(
          absl::StrCat(flag, " and ", flag, "-file are both set, perhaps as variables; keep one"));
    }
    const absl::StatusOr<std::string> text = ReadWholeFile(secret.file, kMiB);
    if (!text.ok()) {
      return absl::InvalidArgumentError(absl::StrCat(flag, "-file: ", text.status().message()));
    }
    secret.value = absl::StripPrefix(*text, kByteOrderMark);
    absl::StrAppend(&source, "-file ", secret.file);
  }
  absl::StripAsciiWhitespace(&secret.value);
  if (secret.value.empty()) return absl::InvalidArgumentError(absl::StrCat(source, " is empty"));
  if (!std::ranges::all_of(secret.value, absl::ascii_isprint)) {
    return absl::InvalidArgumentError(
        absl::StrCat(source, " must be one line of printable ASCII, saved as UTF-8 if in a file"));
  }
  return absl::OkStatus();
}

absl::Status ReadApiKeys(ServeOptions& options) {
  ABSL_RETURN_IF_ERROR(ReadSecret("--api-key", options.api_key));
  if (options.api_key.is_set()) options.api_keys.push_back({"default", options.api_key.value});
  if (options.api_keys_file.empty()) return absl::OkStatus();
  const absl::Status read = AddKeysOfFile(options.api_keys_file, options.api_keys);
  if (read.ok()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("--api-keys-file: ", read.message()));
}

absl::Status RefuseEmptyGuards(const ServeOptions& options) {
  if (!options.api_key.is_set() && options.api_keys_file.empty()) {
    ABSL_RETURN_IF_ERROR(
        RefuseEmpty({"API_KEY", "API_KEY_FILE", "API_KEYS_FILE", "VLLM_API_KEY"}, "a key"));
  }
  if (options.tls.is_set()) return absl::OkStatus();
  return RefuseEmpty({"TLS_CERT_FILE", "TLS_KEY_FILE"}, "TLS");
}

absl::Status ReadShardSecret(ServeOptions& options) {
  if (options.shard_addresses.empty()) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(ReadSecret("--shard-secret", options.shard_secret));
  if (options.shard_secret.value.size() >= kLeastShardSecret) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "--shard-addresses needs a secret of at least ", kLeastShardSecret,
      " characters; give the router and every shard the same --shard-secret-file or SHARD_SECRET"));
}

std::string RandomSecret() {
  std::array<char, 32> bytes{};
  PCHECK(getentropy(bytes.data(), bytes.size()) == 0);
  return absl::BytesToHexString({bytes.data(), bytes.size()});
}

}  // namespace nybble::launch
