nybble_library(nybble_http_server
  SOURCES client.cc connection.cc cors.cc request_reader.cc response_head.cc server.cc
  DEPS nybble_api nybble_router_setup Boost::headers)
# Without it, calls that take an error_code return it too.
set_source_files_properties(client.cc server.cc
  PROPERTIES COMPILE_DEFINITIONS BOOST_ASIO_NO_DEPRECATED)

nybble_library(nybble_http_routes
  SOURCES errors.cc generate_call.cc openai_answers.cc openai_logprobs.cc openai_requests.cc
    routes.cc shared_fields.cc tgi_answers.cc tgi_requests.cc
    field_table.cc openai_prompt.cc request_fields.cc
  DEPS nybble_http_server nybble_metrics nybble_request_json)
