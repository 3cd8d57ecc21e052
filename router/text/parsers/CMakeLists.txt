nybble_library(nybble_parsers
  SOURCES call_writer.cc chat_format.cc keyword_arguments.cc parameter_type.cc reply_grammar.cc
    reply_parser.cc scanning.cc tagged_reader.cc tags.cc tool_spec.cc value_reader.cc
  DEPS nybble_grammar nybble_text)
