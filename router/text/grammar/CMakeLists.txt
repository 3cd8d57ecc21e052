nybble_library(nybble_grammar_channel SOURCES channel.cc DEPS absl::status absl::time)

nybble_library(nybble_grammar
  SOURCES compiler.cc conjunction.cc constraint.cc gbnf.cc matcher.cc pattern.cc pattern_parser.cc
    scalar_schemas.cc schema_context.cc schema_graph.cc schema_writer.cc
  DEPS nybble_grammar_channel nybble_text absl::cleanup PkgConfig::UTF8PROC)

nybble_program(nybble-grammar
  SOURCES worker/main.cc worker/vocabulary.cc worker/xgrammar/library_log.cc
  DEPS nybble_grammar_channel xgrammar Threads::Threads)
