add_subdirectory(text)
add_subdirectory(json)
add_subdirectory(chat)
add_subdirectory(scheduler)
add_subdirectory(api)
add_subdirectory(grpc)
add_subdirectory(http)
add_subdirectory(shards)

nybble_library(nybble_router_setup
  SOURCES listen_address.cc startup.cc stop_signal.cc
  DEPS nybble_scheduler absl::time)

nybble_program(nybble-router
  SOURCES main.cc
  DEPS nybble_grpc_server nybble_http_routes nybble_program nybble_shard_client)
target_compile_definitions(nybble-router PRIVATE NYBBLE_VERSION="${PROJECT_VERSION}")
