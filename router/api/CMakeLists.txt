nybble_library(nybble_api
  SOURCES api_key.cc backlog.cc engine.cc errors.cc generation.cc output_decoder.cc
    request_record.cc validation.cc work_queue.cc
  DEPS nybble_chat nybble_scheduler nybble_text absl::any_invocable
    OpenSSL::Crypto)
