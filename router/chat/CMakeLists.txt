nybble_library(nybble_jinja
  SOURCES jinja/expression_parser.cc jinja/filters.cc jinja/functions.cc jinja/lexer.cc
    jinja/methods.cc jinja/operators.cc jinja/parser.cc jinja/predicates.cc jinja/printing.cc
    jinja/renderer.cc jinja/strings.cc jinja/template.cc jinja/value.cc
    jinja/text.cc
  DEPS nybble_request_json nybble_text absl::inlined_vector)

nybble_library(nybble_chat SOURCES chat_template.cc template_files.cc turn_markers.cc DEPS nybble_jinja)
