// Rewrites a grammar from llama.cpp's notation (GBNF) in XGrammar's, which is nearly the same.
//
// XGrammar has no empty alternatives and no `.`, reserves some names, and lets `\x` take any number
// of digits.

#ifndef NYBBLE_ROUTER_TEXT_GRAMMAR_GBNF_H_
#define NYBBLE_ROUTER_TEXT_GRAMMAR_GBNF_H_

#include <string>
#include <string_view>

namespace nybble::grammar {

// Faults of syntax are passed on, and stay on their lines, for XGrammar to report.
std::string RewriteGbnf(std::string_view text);

}  // namespace nybble::grammar

#endif  // NYBBLE_ROUTER_TEXT_GRAMMAR_GBNF_H_
