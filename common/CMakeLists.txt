nybble_library(nybble_common
  SOURCES byte_size.cc config/architectures.cc config/fields.cc config/positions.cc
    config/quantization.cc json_file.cc text_file.cc model_config.cc progress.cc weight_files.cc
  DEPS absl::status absl::statusor absl::status_macros absl::strings absl::str_format absl::log
    absl::check absl::crc32c absl::time nlohmann_json::nlohmann_json Threads::Threads)

nybble_library(nybble_host
  SOURCES host_resources.cc shard_places.cc thread_pool.cc wait_word.cc
  DEPS absl::check absl::function_ref absl::strings absl::time Threads::Threads)

nybble_library(nybble_shard_identity SOURCES shard_identity.cc DEPS absl::check OpenSSL::Crypto)

add_subdirectory(program)
add_subdirectory(hub)
