nybble_library(nybble_reference_backend
  SOURCES attention.cc banks.cc recurrence.cc reference_backend.cc row_ops.cc sample.cc
  DEPS nybble_kernels)
