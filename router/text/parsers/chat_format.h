// How each family of models writes its reasoning and its calls of tools.
//
// These descriptions are all that is particular to a family. The parser (reply_parser.h), the
// grammar (reply_grammar.h) and the writer of histories (call_writer.h) are all made from them, so
// whatever the grammar lets a model write, the parser reads.

#ifndef NYBBLE_ROUTER_TEXT_PARSERS_CHAT_FORMAT_H_
#define NYBBLE_ROUTER_TEXT_PARSERS_CHAT_FORMAT_H_

#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace nybble::parsers {

// Fixed text, with two exceptions: a space or a line feed stands for a little white space or none,
// and '#' for any letter or digit. A pattern is written as it stands.
using Pattern = std::string_view;

// How a call's arguments are spelled, here for {"K": "V", "N": [1]}.
enum class Notation {
  kJson,
  kQwenXml,  // <parameter=K>V</parameter><parameter=N>[1]</parameter>
  kGlmXml,   // <arg_key>K</arg_key><arg_value>V</arg_value><arg_key>N</arg_key>…
  kGemma,    // {K:<|"|>V<|"|>,N:[1]}
  kPython,   // (K="V", N=[1])
};

inline constexpr std::string_view kGemmaQuote = R"(<|"|>)";

// The two XML notations: key_open KEY key_close value_open padding VALUE padding value_close.
struct ArgumentTags {
  std::string_view key_open;
  std::string_view key_close;
  Pattern value_open;
  std::string_view padding;
  std::string_view value_close;
};

// Null for the other notations.
const ArgumentTags* TagsOf(Notation notation);

// One way to begin an answer's calls.
struct Opener {
  std::string_view trigger;  // Once the model has written this, a call has begun.
  Pattern rest;
  bool only_at_start = false;  // Within the answer's text, the trigger is text too.
};

// An answer's calls are
//
//   opener CALL (separator CALL)* closer
//   CALL = before_name NAME after_name ARGUMENTS after_arguments
//
// Of alternatives, the first is the one that is written.
struct CallFormat {
  std::string_view name;  // For --chat-format.
  // A template has this format if its source contains all of these. The first such format wins.
  std::vector<std::string_view> signs;

  std::vector<Opener> openers;
  Pattern before_name;
  std::vector<Pattern> after_name = {""};
  Notation notation = Notation::kJson;
  std::vector<Pattern> after_arguments = {""};
  std::optional<Pattern> separator;  // Unset if a turn has only one call.
  Pattern closer;
  std::string_view end_token;  // Ends a turn of calls, though the model's files may not say so.
  std::string_view needs_reasoning;  // The format of reasoning without which calls cannot be read.

  // What the family's templates demand of a history.
  bool has_short_ids = false;  // A call's id is nine letters and digits.
  // Text that comes with calls must be given as reasoning. Gemma's template would put it after the
  // results and close the turn, and gpt-oss's refuses a message that has both.
  bool preface_is_reasoning = false;
};

// gpt-oss writes an answer as messages, each with a header that names its channel.
struct Channels {
  std::string_view header_open;
  std::string_view header_close;
  std::string_view answer;       // The whole header of the final answer,
  std::string_view preface;      // and of text that comes before a call.
  std::string_view message_end;  // With the start of the next.
};

struct ReasoningFormat {
  std::string_view name;  // For --reasoning-format.
  std::string_view sign;  // A template has this format if its source contains this.

  std::string_view begin;
  std::string_view end;
  std::string_view gap;  // What models write between `end` and the answer.
  std::optional<Channels> channels;
  std::string_view history_key;  // Where templates look for it, besides `reasoning_content`.
};

// Either part is null if the model lacks it. Descriptions last as long as the program.
struct ChatFormat {
  const CallFormat* calls = nullptr;
  const ReasoningFormat* reasoning = nullptr;

  const Channels* channels() const {
    return reasoning != nullptr && reasoning->channels ? &*reasoning->channels : nullptr;
  }

  // Whether any of the format's fixed texts contains `token`.
  bool Spells(std::string_view token) const;
};

std::span<const CallFormat> CallFormats();
std::span<const ReasoningFormat> ReasoningFormats();

ChatFormat RecognizeChatFormat(std::string_view template_source);

// Whether a tool's name may contain `byte`. The others end a name in some format.
bool IsNameByte(char byte);
inline constexpr size_t kMaxNameBytes = 256;

}  // namespace nybble::parsers

#endif  // NYBBLE_ROUTER_TEXT_PARSERS_CHAT_FORMAT_H_
