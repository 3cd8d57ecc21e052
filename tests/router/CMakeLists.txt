add_subdirectory(text)

# Driven by tests/e2e/test_chat_templates.py.
nybble_test_program(render_lines SOURCES text/render_lines.cc DEPS nybble_jinja)

nybble_library(nybble_fake_executor
  SOURCES scheduler/fake_disk.cc scheduler/fake_executor.cc
  DEPS nybble_base)

# These two use no gRPC, so they also run under ThreadSanitizer.
nybble_test(scheduler_test
  SOURCES scheduler/batcher_test.cc scheduler/long_context_test.cc scheduler/recovery_test.cc
    scheduler/queue_test.cc scheduler/random_load_test.cc scheduler/reuse_test.cc
    scheduler/rope_switch_test.cc scheduler/scheduler_test.cc scheduler/speculation_test.cc
    scheduler/state_groups_test.cc scheduler/draft_budget_test.cc scheduler/model_drafter_test.cc
  DEPS nybble_scheduler nybble_fake_executor)
nybble_test(engine_test
  SOURCES engine/engine_test.cc engine/output_decoder_test.cc engine/stop_matcher_test.cc
    engine/validation_test.cc
  DEPS nybble_engine nybble_fake_executor)

nybble_test(prompt_test SOURCES engine/prompt_test.cc text/small_tokenizer.cc DEPS nybble_engine)

nybble_test(sampling_test SOURCES engine/sampling_test.cc DEPS nybble_engine)

nybble_test(limits_test SOURCES engine/backlog_test.cc engine/work_queue_test.cc DEPS nybble_engine)

nybble_test(agent_requests_test
  SOURCES api/agent_requests_test.cc
  DEPS nybble_anthropic_api nybble_responses_api)

nybble_test(transports_test
  SOURCES server/failing_allocation.cc server/transports_test.cc
  DEPS nybble_fake_executor nybble_grpc_server nybble_http_routes)

nybble_test(shard_client_test SOURCES shards/shard_client_test.cc DEPS nybble_shard_client)

# A grammar::Compiler starts the program that lies beside its own.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
file(CREATE_LINK ../../bin/nybble-grammar ${PROJECT_BINARY_DIR}/tests/bin/nybble-grammar SYMBOLIC)
nybble_test(grammar_test
  SOURCES engine/output_guide_test.cc text/compiler_test.cc text/constraint_test.cc
    text/small_tokenizer.cc
  DEPS nybble_engine)
add_dependencies(grammar_test nybble-grammar)
