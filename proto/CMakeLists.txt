# Generates messages and gRPC stubs for one file. Headers are included as "nybble/v1/name.pb.h".
function(nybble_proto_library name file)
  string(REGEX REPLACE "\\.proto$" "" stem ${CMAKE_CURRENT_BINARY_DIR}/${file})
  add_custom_command(
    OUTPUT ${stem}.pb.cc ${stem}.pb.h ${stem}.grpc.pb.cc ${stem}.grpc.pb.h
    COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} ${file}
      --cpp_out ${CMAKE_CURRENT_BINARY_DIR} --grpc_out ${CMAKE_CURRENT_BINARY_DIR}
      --plugin protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>
    DEPENDS ${file})
  add_library(${name} STATIC ${stem}.pb.cc ${stem}.grpc.pb.cc)
  target_include_directories(${name} SYSTEM PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}>)
  target_link_libraries(${name} PUBLIC gRPC::grpc++ protobuf::libprotobuf)
  target_compile_options(${name} PRIVATE -O1 -w)
endfunction()

nybble_proto_library(nybble_api_proto nybble/v1/generation.proto)
nybble_proto_library(nybble_shard_proto nybble/shard/v1/shard.proto)
