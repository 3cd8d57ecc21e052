set(health ${CMAKE_CURRENT_BINARY_DIR}/health.pb)
add_custom_command(
  OUTPUT ${health}.cc ${health}.h
  COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} health.proto
    --cpp_out ${CMAKE_CURRENT_BINARY_DIR}
  DEPENDS health.proto)
set_source_files_properties(${health}.cc PROPERTIES COMPILE_OPTIONS "-O1;-w")

nybble_library(nybble_grpc_server
  SOURCES messages.cc server.cc ${health}.cc
  DEPS nybble_api nybble_api_proto nybble_router_setup gRPC::grpc++_reflection)
target_include_directories(nybble_grpc_server SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
