nybble_library(nybble_comm
  SOURCES comm/local_group.cc comm/shared_memory_communicator.cc
  DEPS nybble_common nybble_host)
target_compile_options(nybble_comm PRIVATE -O3) # Vectorizes the all-reduce.

nybble_library(nybble_checkpoint
  SOURCES checkpoint/checkpoint.cc checkpoint/mapped_file.cc checkpoint/pickle.cc
    checkpoint/random_checkpoint.cc checkpoint/safetensors.cc checkpoint/safetensors_writer.cc
    checkpoint/stored_tensor.cc checkpoint/tensor_finder.cc checkpoint/torch_file.cc
    checkpoint/zip_archive.cc
    formats/awq.cc formats/bitsandbytes.cc formats/compressed_tensors.cc formats/gptq.cc
    formats/random_codes.cc formats/readers.cc
  DEPS nybble_kernels absl::cleanup PkgConfig::MINIZIP)

nybble_library(nybble_shard
  SOURCES cache/cache_plan.cc cache/kv_cache.cc
    check/collective_checks.cc check/model_workload.cc check/self_test.cc
    model/decoder.cc model/load_weights.cc model/locate_weights.cc model/matrix_layout.cc
    model/partition.cc model/row_converter.cc model/tensor_names.cc model/weights.cc
    model/rotations.cc
    in_process_shards.cc shard.cc slots.cc step_loop.cc step_runner.cc
  DEPS nybble_checkpoint nybble_comm nybble_cpu_backend nybble_kernel_checks absl::cleanup)

if(NYBBLE_CUDA)
  nybble_library(nybble_devices
    SOURCES comm/nccl_communicator.cc comm/nccl_setup.cc device.cc gpu.cc
    DEPS nybble_comm nybble_cpu_backend nybble_cuda_backend)
else()
  nybble_library(nybble_devices SOURCES device.cc no_gpu.cc DEPS nybble_comm nybble_cpu_backend)
endif()

nybble_library(nybble_shard_service
  SOURCES check/check_command.cc check/check_table.cc messages.cc servers.cc service.cc
    watchdog.cc
  DEPS nybble_devices nybble_shard nybble_program nybble_shard_identity nybble_shard_proto)

nybble_program(nybble-shard
  SOURCES main.cc
  DEPS nybble_shard_service nybble_devices $<TARGET_NAME_IF_EXISTS:nybble_cuda_kernels>)
