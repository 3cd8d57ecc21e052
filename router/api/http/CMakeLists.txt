nybble_library(nybble_http_api
  SOURCES errors.cc field_table.cc generate_call.cc model_choice.cc request_fields.cc
    shared_fields.cc
  DEPS nybble_engine nybble_http_server)
