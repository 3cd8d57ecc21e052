nybble_test(kernels_test
  SOURCES attention_test.cc harness.cc linear_test.cc row_ops_test.cc sample_test.cc
    weight_formats_test.cc
  DEPS nybble_cpu_backend nybble_reference_backend)
