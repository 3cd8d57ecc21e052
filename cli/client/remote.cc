#include "cli/client/remote.h"

#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "common/base/byte_size.h"
#include "common/base/text_file.h"
#include "common/launch/flag_values.h"

namespace nybble::cli {
namespace {

launch::FlagValue AddressValue(Remote& remote) {
  return {"HOST:PORT", "HOST:PORT, such as " + remote.address, [&remote](std::string_view text) {
            remote.address = text;
            remote.address_is_given = true;
            const size_t colon = text.rfind(':');
            int port = 0;
            return colon != 0 && colon != std::string_view::npos && !absl::StrContains(text, '/') &&
                   absl::SimpleAtoi(text.substr(colon + 1), &port) && port > 0 && port <= 65535;
          }};
}

launch::FlagValue CertificatesValue(std::string& certificates) {
  return {"FILE", "a readable file of PEM certificates", [&certificates](std::string_view path) {
            certificates = ReadWholeFile(path, 16 * kMiB).value_or("");
            return absl::StrContains(certificates, "-----BEGIN CERTIFICATE");
          }};
}

}  // namespace

std::vector<launch::Flag> Remote::Flags() {
  return {
      {"--address", AddressValue(*this), launch::WithDefault("The server's gRPC port", address)},
      {"--api-key", launch::TextValue(api_key, "KEY"),
       launch::WithDefault("The server's API key", "the variable API_KEY, over gRPC")},
      {"--tls", launch::Switch(tls), "The server uses TLS"},
      {"--tls-ca-file", CertificatesValue(root_certificates),
       launch::WithDefault("The same, and these authorities vouch for it", "the system's")}};
}

Client Remote::Connect() const {
  const std::string variable(
      absl::StripAsciiWhitespace(absl::NullSafeStringView(std::getenv("API_KEY"))));
  return Client(address, {.api_key = api_key.empty() ? variable : api_key,
                          .max_retries = 0,
                          .tls = tls,
                          .root_certificates = root_certificates});
}

absl::Status Remote::Explain(const absl::Status& error) const {
  if (IsUnreachable(error) && (tls || !root_certificates.empty())) return error;
  if (IsUnreachable(error)) {
    return {error.code(),
            absl::StrCat("no server answers at ", address,
                         "; start one with `nybble serve` and wait for its Ready "
                         "line, or give its gRPC port with --address, and --tls if it uses that")};
  }
  if (absl::IsUnauthenticated(error)) {
    return {error.code(), absl::StrCat("the server at ", address, " needs the right --api-key")};
  }
  if (absl::IsUnavailable(error) || absl::IsUnimplemented(error)) {
    return {error.code(),
            absl::StrCat(
                "the server at ", address,
                absl::IsUnavailable(error) ? " failed: " : " is not Nybble: ", error.message())};
  }
  return error;
}

}  // namespace nybble::cli
