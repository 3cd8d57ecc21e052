nybble_library(nybble_api
  SOURCES engine.cc generation.cc output_decoder.cc validation.cc work_queue.cc
  DEPS nybble_scheduler nybble_text absl::any_invocable)
