# What find_package(nybble) reads. It defines nybble::client.
include(CMakeFindDependencyMacro)
find_dependency(absl CONFIG)
find_dependency(protobuf CONFIG)
find_dependency(gRPC CONFIG)
include(${CMAKE_CURRENT_LIST_DIR}/nybbleTargets.cmake)
