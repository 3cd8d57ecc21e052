nybble_library(nybble_api
  SOURCES api_key.cc backlog.cc engine.cc errors.cc generation.cc request_record.cc
    audience.cc packed_events.cc request_size.cc work_queue.cc
    knobs.cc model_defaults.cc output_decoder.cc prompt.cc sampling.cc validation.cc
    truncation.cc
  DEPS nybble_chat nybble_request_json nybble_scheduler nybble_text absl::any_invocable
    OpenSSL::Crypto)
