nybble_library(nybble_http_routes
  SOURCES route_table.cc routes.cc
  DEPS nybble_anthropic_api nybble_metrics nybble_openai_api nybble_pages nybble_responses_api
    nybble_tgi_api)

nybble_program(nybble-router
  SOURCES main.cc model_tokens.cc serving.cc startup.cc
  DEPS nybble_grpc_server nybble_http_routes nybble_launch nybble_shard_client nybble_tracing)
add_dependencies(nybble-router nybble-grammar)
target_compile_definitions(nybble-router PRIVATE NYBBLE_VERSION="${PROJECT_VERSION}")
