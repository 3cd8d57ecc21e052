nybble_library(nybble_random_data SOURCES random_data.cc DEPS nybble_kernels)

nybble_library(nybble_kernel_checks
  SOURCES attention_checks.cc attention_layer.cc finding.cc kernel_checks.cc recurrence_checks.cc
    recurrent_layer.cc replay_check.cc routing_checks.cc row_checks.cc sampling_checks.cc
    weight_checks.cc workbench.cc workload.cc
  DEPS nybble_random_data nybble_reference_backend)
