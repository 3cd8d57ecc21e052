#include "cli/tgi_json.h"

#include <cstdint>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "common/program/printable.h"
#include "nlohmann/json.hpp"
#include "nybble/v1/generation.pb.h"

namespace nybble {
namespace {

// Keys stay in TGI's order, and log-probabilities get only the digits that a float has.
using Json = nlohmann::basic_json<nlohmann::ordered_map, std::vector, std::string, bool, int64_t,
                                  uint64_t, float>;

enum class TokenKind { kPrompt, kGenerated };

Json TokenList(const google::protobuf::RepeatedPtrField<v1::Token>& tokens, TokenKind kind) {
  Json list = Json::array();
  for (const v1::Token& token : tokens) {
    Json& item = list.emplace_back();
    item["id"] = token.id();
    item["text"] = token.text();
    item["logprob"] = token.has_logprob() ? Json(token.logprob()) : Json();
    if (kind == TokenKind::kGenerated) item["special"] = token.special();
  }
  return list;
}

}  // namespace

std::string ToTgiJson(const v1::GenerateResponse& response) {
  const v1::Details& details = response.details();
  Json root;
  root["generated_text"] = response.generated_text();
  Json& object = root["details"];
  object["finish_reason"] = absl::AsciiStrToLower(
      absl::StripPrefix(v1::FinishReason_Name(details.finish_reason()), "FINISH_REASON_"));
  object["generated_tokens"] = details.generated_tokens();
  object["seed"] = details.has_seed() ? Json(details.seed()) : Json();
  object["prefill"] = TokenList(details.prefill(), TokenKind::kPrompt);
  object["tokens"] = TokenList(details.tokens(), TokenKind::kGenerated);
  for (const v1::TopTokens& top : details.top_tokens()) {
    object["top_tokens"].push_back(TokenList(top.tokens(), TokenKind::kGenerated));
  }
  // JSON allows DEL and the C1 controls unescaped, but a terminal may obey them.
  std::string text = root.dump();
  return Printable(text) == text ? text : root.dump(-1, ' ', /*ensure_ascii=*/true);
}

}  // namespace nybble
