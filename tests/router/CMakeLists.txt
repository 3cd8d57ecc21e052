add_subdirectory(text)

# Driven by tests/e2e/test_chat_templates.py.
nybble_test_program(render_lines SOURCES chat/render_lines.cc DEPS nybble_jinja)

nybble_library(nybble_fake_executor SOURCES scheduler/fake_executor.cc DEPS nybble_common)

# These two use no gRPC, so they also run under ThreadSanitizer.
nybble_test(scheduler_test
  SOURCES scheduler/batcher_test.cc scheduler/long_context_test.cc scheduler/recovery_test.cc
    scheduler/queue_test.cc scheduler/rope_switch_test.cc
    scheduler/scheduler_test.cc scheduler/speculation_test.cc
  DEPS nybble_scheduler nybble_fake_executor)
nybble_test(api_test
  SOURCES api/engine_test.cc api/output_decoder_test.cc api/validation_test.cc
  DEPS nybble_api nybble_fake_executor)

nybble_test(prompt_test SOURCES api/prompt_test.cc text/small_tokenizer.cc DEPS nybble_api)

nybble_test(sampling_test SOURCES api/sampling_test.cc DEPS nybble_api)

nybble_test(limits_test SOURCES api/backlog_test.cc api/work_queue_test.cc DEPS nybble_api)

nybble_test(shard_client_test SOURCES shards/shard_client_test.cc DEPS nybble_shard_client)
