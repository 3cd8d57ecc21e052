#include "router/text/parsers/call_writer.h"

#include <string>
#include <utility>

#include "router/text/parsers/scanning.h"

namespace nybble::parsers {
namespace {

class ArgumentWriter {
 public:
  ArgumentWriter(Notation notation, TextSink write) : notation_(notation), write_(write) {}

  void WriteArguments(const Json& arguments) const {
    if (const ArgumentTags* tags = TagsOf(notation_)) {
      WriteTagged(*tags, arguments);
    } else if (notation_ == Notation::kPython) {
      WriteKeywords(arguments);
    } else {
      WriteValue(arguments);
    }
  }

 private:
  void Markup(std::string_view text) const { write_(text, /*is_markup=*/true); }
  void Data(std::string_view text) const { write_(text, /*is_markup=*/false); }

  void WriteTagged(const ArgumentTags& tags, const Json& arguments) const {
    Markup("\n");
    for (const auto& [key, value] : arguments.items()) {
      Markup(tags.key_open);
      Data(key);
      for (const std::string_view tag : {tags.key_close, tags.value_open, tags.padding})
        Markup(tag);
      value.is_string() ? Data(value.get_ref<const std::string&>()) : WriteValue(value);
      Markup(tags.padding);
      Markup(tags.value_close);
      Markup("\n");
    }
  }

  void WriteKeywords(const Json& arguments) const {
    Data("(");
    std::string_view comma;
    for (const auto& [key, value] : arguments.items()) {
      Data(std::exchange(comma, ", "));
      Data(key);
      Data("=");
      if (value.is_boolean()) {
        Data(value.get<bool>() ? "True" : "False");
      } else {
        value.is_null() ? Data("None") : WriteValue(value);
      }
    }
    Data(")");
  }

  void WriteString(std::string_view text) const {
    if (notation_ == Notation::kGemma) {
      Markup(kGemmaQuote);
      Data(text);
      Markup(kGemmaQuote);
      return;
    }
    std::string quoted;
    AppendQuoted(text, quoted);
    Data(quoted);
  }

  // It goes as deep as `value`, which a parser has limited.
  void WriteValue(const Json& value) const {
    if (!value.is_structured()) {
      value.is_string() ? WriteString(value.get_ref<const std::string&>()) : Data(value.dump());
      return;
    }
    const bool is_gemma = notation_ == Notation::kGemma;
    Data(value.is_object() ? "{" : "[");
    std::string_view comma;
    for (const auto& item : value.items()) {
      Data(std::exchange(comma, is_gemma ? "," : ", "));
      if (value.is_object()) {
        is_gemma ? Data(item.key()) : WriteString(item.key());
        Data(is_gemma ? ":" : ": ");
      }
      WriteValue(item.value());
    }
    Data(value.is_object() ? "}" : "]");
  }

  Notation notation_;
  TextSink write_;
};

}  // namespace

void WriteCalls(const CallFormat& format, std::span<const WrittenCall> calls, TextSink write) {
  const auto markup = [&](std::string_view text) { write(text, /*is_markup=*/true); };
  const Opener& opener = format.openers.front();
  markup(opener.trigger);
  // Models may put a space after a trigger, but are not trained to.
  markup(opener.rest.substr(opener.rest.starts_with(' ') ? 1 : 0));
  for (const WrittenCall& call : calls) {
    if (&call != calls.data()) markup(format.separator.value_or(""));
    markup(format.before_name);
    write(call.name, /*is_markup=*/false);
    markup(format.after_name.front());
    ArgumentWriter(format.notation, write).WriteArguments(*call.arguments);
    markup(format.after_arguments.front());
  }
  markup(format.closer);
}

}  // namespace nybble::parsers
