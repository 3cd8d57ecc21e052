nybble_library(nybble_request_json
  SOURCES json.cc request_field.cc writer.cc
  DEPS nybble_text)
