nybble_library(nybble_step
  SOURCES host_tensor.cc mask_buffer.cc step_loop.cc step_runner.cc
  DEPS nybble_blocks nybble_disk)
