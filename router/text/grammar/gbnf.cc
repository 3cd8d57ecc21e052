#include "router/text/grammar/gbnf.h"

#include <algorithm>
#include <cstddef>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"

namespace nybble::grammar {
namespace {

bool IsNameByte(char byte) { return absl::ascii_isalnum(byte) || byte == '-' || byte == '_'; }

std::string_view Take(size_t count, std::string_view& text) {
  const std::string_view taken = text.substr(0, count);
  text.remove_prefix(taken.size());
  return taken;
}

std::string_view TakeName(std::string_view& text) {
  return Take(std::ranges::find_if_not(text, IsNameByte) - text.begin(), text);
}

// White space and comments.
std::string_view TakeSpace(std::string_view& text) {
  size_t end = text.find_first_not_of(" \t\r\n");
  while (end < text.size() && text[end] == '#')
    end = text.find_first_not_of(" \t\r\n", text.find_first_of("\r\n", end));
  return Take(end, text);
}

bool EndsAnAlternative(std::string_view rest) {
  TakeSpace(rest);
  if (rest.empty() || rest.front() == '|' || rest.front() == ')') return true;
  TakeName(rest);
  TakeSpace(rest);
  return rest.starts_with("::=");
}

// A string or a class, from its opening mark to `closer`.
void RewriteCharacters(char closer, std::string_view& text, std::string& rewritten) {
  rewritten += Take(1, text);
  while (!text.empty() && text.front() != closer) {
    if (absl::ConsumePrefix(&text, "\\x")) {
      rewritten += "\\u00";
    } else if (closer == '"' && (text.starts_with("\\[") || text.starts_with("\\]"))) {
      rewritten += Take(2, text).back();
    } else {
      rewritten += Take(text.front() == '\\' ? 2 : 1, text);
    }
  }
  rewritten += Take(1, text);
}

// XGrammar's names may have dots and GBNF's may not, so a dot makes no two names alike.
void RewriteName(std::string_view name, std::string& rewritten) {
  constexpr std::string_view kReserved[] = {"true",  "false",           "ExcludeToken",
                                            "Regex", "Substring",       "TagDispatch",
                                            "Token", "TokenTagDispatch"};
  const bool is_reserved =
      std::ranges::count(kReserved, name) > 0 || absl::ascii_isdigit(name.front());
  absl::StrAppend(&rewritten, is_reserved ? "." : "", name);
}

}  // namespace

std::string RewriteGbnf(std::string_view text) {
  absl::ConsumePrefix(&text, "\xEF\xBB\xBF");
  std::string rewritten;
  for (rewritten += TakeSpace(text); !text.empty(); rewritten += TakeSpace(text)) {
    const char first = text.front();
    if (first == '"' || first == '[') {
      RewriteCharacters(first == '[' ? ']' : '"', text, rewritten);
    } else if (first == '{') {
      rewritten += Take(text.find('}'), text);
    } else if (IsNameByte(first)) {
      RewriteName(TakeName(text), rewritten);
    } else if (absl::ConsumePrefix(&text, ".")) {
      rewritten += R"([\u0000-\U0010FFFF])";
    } else {
      const bool assigns = text.starts_with("::=");
      rewritten += Take(assigns ? 3 : 1, text);
      if ((assigns || first == '|' || first == '(') && EndsAnAlternative(text)) rewritten += "\"\"";
    }
  }
  // XGrammar would take a NUL for the end of the grammar.
  return absl::StrReplaceAll(rewritten, {{std::string_view("\0", 1), "\\u0000"}});
}

}  // namespace nybble::grammar
