nybble_library(nybble_http_api
  SOURCES agent_fields.cc answer_parts.cc constraint_fields.cc conversation.cc errors.cc
    field_table.cc generate_call.cc model_choice.cc request_fields.cc shared_fields.cc
  DEPS nybble_engine nybble_http_server)
