nybble_library(nybble_chat
  SOURCES chat_template.cc history.cc model_format.cc template_files.cc turn_markers.cc turn_order.cc
  DEPS nybble_jinja nybble_parsers)
