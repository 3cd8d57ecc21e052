add_subdirectory(text)
add_subdirectory(json)
add_subdirectory(chat)
add_subdirectory(scheduler)
add_subdirectory(api)
add_subdirectory(grpc)
add_subdirectory(http)
add_subdirectory(shards)
add_subdirectory(telemetry)

nybble_library(nybble_router_setup
  SOURCES listen_address.cc startup.cc tls.cc
    connection_limit.cc
  DEPS nybble_scheduler OpenSSL::SSL)

nybble_program(nybble-router
  SOURCES main.cc serving.cc
    model_tokens.cc
  DEPS nybble_grpc_server nybble_http_routes nybble_program nybble_shard_client nybble_tracing)
target_compile_definitions(nybble-router PRIVATE NYBBLE_VERSION="${PROJECT_VERSION}")
