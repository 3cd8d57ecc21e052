nybble_library(nybble_comm
  SOURCES comm/local_group.cc comm/shared_memory_communicator.cc
  DEPS nybble_common nybble_host)
target_compile_options(nybble_comm PRIVATE -O3) # Vectorizes the all-reduce.

nybble_library(nybble_shard
  SOURCES cache/cache_plan.cc cache/kv_cache.cc
    checkpoint/checkpoint.cc checkpoint/mapped_file.cc checkpoint/random_checkpoint.cc
    checkpoint/safetensors.cc
    model/decoder.cc model/load_weights.cc model/locate_weights.cc model/partition.cc
    model/tensor_names.cc model/weights.cc
    device.cc shard.cc slots.cc step_runner.cc
  DEPS nybble_comm nybble_cpu_backend absl::cleanup)

nybble_program(nybble-shard
  SOURCES main.cc service.cc
  DEPS nybble_shard nybble_program nybble_shard_proto)
