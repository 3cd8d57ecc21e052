nybble_test(base_test
  SOURCES base/host_test.cc base/json_test.cc base/logging_test.cc
  DEPS nybble_base)
nybble_test(model_test
  SOURCES model/model_config_test.cc model/model_resolver_test.cc
    model/model_source_test.cc model/sentence_modules_test.cc
  DEPS nybble_model_resolver)
nybble_test(launch_test
  SOURCES launch/program_test.cc
  DEPS nybble_launch)
