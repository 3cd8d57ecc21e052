nybble_library(nybble_program
  SOURCES command_line.cc launcher_link.cc logging.cc printable.cc secrets.cc serve_checks.cc
    serve_flags.cc server_program.cc stop_signal.cc tgi_flags.cc
    arguments.cc foreign_flags.cc log_level.cc log_queue.cc spelling.cc vllm_flags.cc
  DEPS nybble_common nybble_host nybble_hub absl::log_globals absl::log_initialize absl::log_sink_registry
    CLI11::CLI11 PkgConfig::UTF8PROC)
set_source_files_properties(command_line.cc PROPERTIES
  COMPILE_DEFINITIONS NYBBLE_VERSION="${PROJECT_VERSION}")
# CLI11 takes long to optimize, and is not hot.
set_source_files_properties(command_line.cc PROPERTIES
  COMPILE_OPTIONS -O1 SKIP_PRECOMPILE_HEADERS ON)
