nybble_library(nybble_common
  SOURCES byte_size.cc json_file.cc model_config.cc
  DEPS absl::status absl::statusor absl::status_macros absl::strings absl::str_format absl::log
    absl::check nlohmann_json::nlohmann_json Threads::Threads)

add_subdirectory(program)
add_subdirectory(hub)
