// What a client or a chat format may require of an answer, as plain data.
//
// Every constraint becomes a "format": a node of XGrammar's structural tags, in JSON. Formats nest,
// so a chat format puts those of a client's constraint and of its tools' schemas inside its own:
//
//   {"type": "sequence", "elements": [
//     {"type": "tag", "begin": "", "content": {"type": "any_text"}, "end": "</think>"},
//     <FormatOf(constraint)>]}

#ifndef NYBBLE_ROUTER_TEXT_GRAMMAR_CONSTRAINT_H_
#define NYBBLE_ROUTER_TEXT_GRAMMAR_CONSTRAINT_H_

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/token_id.h"
#include "nlohmann/json_fwd.hpp"

namespace nybble::grammar {

// Of one schema, regular expression or EBNF grammar, or of all choices together.
inline constexpr size_t kMaxConstraintBytes = size_t{256} << 10;
// Of a request's whole grammar, with all its tools.
inline constexpr size_t kMaxGrammarBytes = size_t{2} << 20;

// A client's demand on the answer's text. Unchecked.
struct Constraint {
  enum class Kind {
    kJsonSchema,  // `text` is the schema, as JSON.
    kJsonObject,  // Any JSON object.
    kRegex,       // `text` must match the whole answer.
    kChoices,     // The answer is one of `choices`.
    kEbnf,        // `text` is a grammar in llama.cpp's notation (GBNF), with a rule `root`.
  };

  Kind kind = Kind::kJsonObject;
  std::string text;
  std::vector<std::string> choices;
  std::string field;  // As the client spells it, such as "response_format", for errors.

  size_t bytes() const {
    size_t sum = text.size();
    for (const std::string& choice : choices) sum += choice.size() + 1;
    return sum;
  }
};

// What becomes of a schema's keyword that the grammar cannot enforce.
enum class Strictness {
  kStrict,   // The schema is refused, and the error names the keyword and its place.
  kLenient,  // The keyword is dropped and the rest enforced. Each such keyword is logged once.
};

// Both functions take time in proportion to their input, and give INVALID_ARGUMENT with a message
// that begins with the field's name. Faults of syntax in EBNF show only when it is compiled.

// The format of an answer that meets `constraint`, strictly. No white space surrounds JSON.
absl::StatusOr<nlohmann::ordered_json> FormatOf(const Constraint& constraint);

// The format of a value that is valid under `schema`, with bounded white space. `style` is
// XGrammar's name for the notation: "json", or for an object of arguments "qwen_xml", "glm_xml" or
// "gemma". A schema that is invalid or too large is refused at either strictness.
absl::StatusOr<nlohmann::ordered_json> FormatOfSchema(const nlohmann::ordered_json& schema,
                                                      std::string_view field, Strictness strictness,
                                                      std::string_view style = "json");

// Ends a model's reasoning by force. Reasoning is found in the output's text, in which special
// tokens are spelled out. If it begins again with the budget spent, it is closed again at once.
struct ReasoningBudget {
  int tokens = 0;              // The most between `begin` and `end`, over the whole answer.
  std::string begin;           // Such as "<think>".
  std::string end;             // Such as "</think>".
  bool starts_inside = false;  // The prompt ends within the reasoning.
  // Forced one by one when the budget is spent. Their text must contain `end`, and the grammar's
  // format, if there is one, must allow them anywhere in the reasoning.
  std::vector<TokenId> closing;
};

// All that holds one request's output.
//
// The request's stop tokens, EOS among them, are no part of a format: they are allowed exactly
// where the format is complete, and never match its text. So a format leaves out a final marker
// that is a stop token, such as gpt-oss's <|call|>.
struct Grammar {
  std::string format;  // As JSON text. If empty, any output will do, and only the budget acts.
  std::string field;   // What an error in compiling blames, such as "tools".
  // The special tokens that `format` allows. Each matches its own spelling, or a "token" format
  // with its id. No other special token is allowed, even in free text. Added tokens that are not
  // special are ordinary text, and need no entry.
  std::vector<TokenId> markers;
  std::optional<ReasoningBudget> budget;
};

}  // namespace nybble::grammar

#endif  // NYBBLE_ROUTER_TEXT_GRAMMAR_CONSTRAINT_H_
