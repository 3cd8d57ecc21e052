nybble_library(nybble_engine
  SOURCES api_key.cc accounting.cc backlog.cc engine.cc errors.cc generation.cc knobs.cc
    model_defaults.cc output_decoder.cc output_guide.cc reasoning_meter.cc packed_events.cc prompt.cc
    reply_plan.cc reply_splitter.cc request_record.cc request_size.cc
    sampling.cc stop_matcher.cc truncation.cc validation.cc work_queue.cc
    embedding_inputs.cc embedding_job.cc pooler.cc
  DEPS nybble_chat nybble_grammar nybble_scheduler nybble_text absl::any_invocable
    OpenSSL::Crypto)
