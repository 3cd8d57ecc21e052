// Asks compiled grammars about texts, over a vocabulary of bytes.

#ifndef NYBBLE_TESTS_ROUTER_TEXT_GRAMMAR_RIG_H_
#define NYBBLE_TESTS_ROUTER_TEXT_GRAMMAR_RIG_H_

#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "common/base/json.h"
#include "router/text/grammar/compiler.h"
#include "router/text/grammar/constraint.h"

namespace nybble {

inline std::vector<TokenId> ByteIds(std::string_view text) {
  std::vector<TokenId> ids;
  for (const char byte : text) ids.push_back(static_cast<uint8_t>(byte));
  return ids;
}

struct GrammarRig {
  explicit GrammarRig(grammar::Compiler::Options options = {})
      : compiler(*tokenizer, 256, std::move(options)) {}

  grammar::Compiler::Result Compile(const absl::StatusOr<Json>& format) {
    if (!format.ok()) return format.status();
    return compiler.Compile(format->dump(), [] { return false; });
  }

  // By the masks alone, as a model would meet them.
  static bool Allows(const grammar::CompiledGrammar& compiled, std::string_view text) {
    const std::vector<TokenId> ids = ByteIds(text);
    grammar::Matcher matcher = compiled.NewMatcher();
    matcher.Ask({}, ids);
    const std::vector<grammar::Matcher::Next> rows = matcher.Await().value();
    for (size_t at = 0; at < ids.size(); ++at) {
      if (!IsAllowed(rows.at(at).tokens.data(), ids[at])) return false;
    }
    return rows.at(ids.size()).is_complete;
  }

  std::unique_ptr<text::Tokenizer> tokenizer = text::Tokenizer::Bytes();
  grammar::Compiler compiler;
};

}  // namespace nybble

#endif  // NYBBLE_TESTS_ROUTER_TEXT_GRAMMAR_RIG_H_
