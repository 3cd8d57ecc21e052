set(health ${CMAKE_CURRENT_BINARY_DIR}/health.pb)
add_custom_command(
  OUTPUT ${health}.cc ${health}.h
  COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} health.proto
    --cpp_out ${CMAKE_CURRENT_BINARY_DIR}
  DEPENDS health.proto)
add_library(nybble_health_descriptor OBJECT ${health}.cc)
target_link_libraries(nybble_health_descriptor PRIVATE protobuf::libprotobuf)
target_compile_options(nybble_health_descriptor PRIVATE -O1 -w)

nybble_library(nybble_grpc_server
  SOURCES generate_calls.cc requests.cc responses.cc scoring.cc security.cc server.cc service.cc
    wire.cc
  DEPS nybble_engine nybble_api_proto nybble_ports gRPC::grpc++_reflection)

# The descriptor registers itself. Nothing refers to it, so from an archive it would not be linked.
target_sources(nybble_grpc_server INTERFACE $<TARGET_OBJECTS:nybble_health_descriptor>)
