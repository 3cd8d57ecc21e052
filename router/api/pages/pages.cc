#include "router/api/pages/pages.h"

#include <openssl/sha.h>

#include <string>
#include <string_view>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace nybble::pages {
namespace {

constexpr std::string_view kChatMarkup =
#include "chat.html.inc"
    ;
constexpr std::string_view kChatStyle =
#include "chat.css.inc"
    ;
constexpr std::string_view kChatScript =
#include "chat.js.inc"
    ;
constexpr std::string_view kOpenApi =
#include "openapi.json.inc"
    ;

// How a Content-Security-Policy allows one inline style or script.
std::string HashSource(std::string_view text) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  return absl::StrCat("'sha256-", absl::Base64Escape(digest), "'");
}

}  // namespace

net::HttpResponse ChatPage() {
  const std::string policy =
      absl::StrCat("default-src 'none'; script-src ", HashSource(kChatScript), "; style-src ",
                   HashSource(kChatStyle),
                   "; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
                   "frame-ancestors 'none'; require-trusted-types-for 'script'");
  return {.headers = {{"content-security-policy", policy},
                      {"x-content-type-options", "nosniff"},
                      {"cache-control", "no-cache"}},
          .body = absl::StrReplaceAll(kChatMarkup,
                                      {{"@STYLE@", kChatStyle}, {"@SCRIPT@", kChatScript}}),
          .content_type = "text/html; charset=utf-8"};
}

net::HttpResponse OpenApiFile() { return {.body = std::string(kOpenApi)}; }

}  // namespace nybble::pages
