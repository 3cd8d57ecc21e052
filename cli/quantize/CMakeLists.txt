nybble_library(nybble_quantize
  SOURCES checks.cc experts.cc gptq.cc gptq_files.cc hidden_states.cc job.cc
    lone_layer.cc output_folder.cc
  DEPS nybble_corpus nybble_launch nybble_shard PkgConfig::OPENBLAS)
# Vectorizes the search for scales.
set_source_files_properties(gptq.cc PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")

nybble_program(nybble-quantize SOURCES main.cc DEPS nybble_quantize)
