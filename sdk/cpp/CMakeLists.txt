# Part of Nybble's build, or a project of its own that needs only gRPC: cmake -S sdk/cpp -B FOLDER
cmake_minimum_required(VERSION 3.20)

if(CMAKE_CURRENT_SOURCE_DIR STREQUAL CMAKE_SOURCE_DIR)
  file(STRINGS ../../CMakeLists.txt declaration REGEX "^project")
  string(REGEX MATCH "[0-9.]+" version ${declaration})
  project(nybble VERSION ${version} LANGUAGES C CXX)
  find_package(absl CONFIG REQUIRED)
  find_package(protobuf CONFIG REQUIRED)
  find_package(gRPC CONFIG REQUIRED)
  add_compile_definitions(NDEBUG) # A prebuilt Abseil has no debug Mutex.
  add_compile_options(-Wno-missing-field-initializers)
  add_subdirectory(../../proto proto EXCLUDE_FROM_ALL)
endif()

add_library(nybble_client STATIC src/client.cc src/requests.cc src/responses.cc)
add_library(nybble::client ALIAS nybble_client)
target_compile_features(nybble_client PUBLIC cxx_std_20)
target_include_directories(nybble_client
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(nybble_client
  PUBLIC absl::status absl::statusor absl::time
  PRIVATE nybble_api_proto absl::random_random absl::synchronization utf8_range::utf8_validity)
set_target_properties(nybble_client PROPERTIES EXPORT_NAME client)
set_target_properties(nybble_api_proto PROPERTIES EXPORT_NAME internal_proto)
set_target_properties(nybble_client nybble_api_proto PROPERTIES POSITION_INDEPENDENT_CODE ON)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(nybbleConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS nybble_client nybble_api_proto EXPORT nybble ARCHIVE DESTINATION lib COMPONENT sdk)
install(DIRECTORY include/ DESTINATION include COMPONENT sdk)
install(EXPORT nybble FILE nybbleTargets.cmake NAMESPACE nybble:: DESTINATION lib/cmake/nybble
  COMPONENT sdk)
install(FILES nybbleConfig.cmake ${CMAKE_CURRENT_BINARY_DIR}/nybbleConfigVersion.cmake
  DESTINATION lib/cmake/nybble COMPONENT sdk)
