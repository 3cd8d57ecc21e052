nybble_library(nybble_blocks
  SOURCES adapter_runner.cc attention.cc attention_kinds.cc decoder.cc delta_net.cc layer_inputs.cc
    layer_stack.cc linear_runner.cc mixer_output.cc mixture.cc mlp.cc recurrences.cc rotations.cc
    routed_experts.cc shard_plan.cc short_convolution.cc workspace.cc
  DEPS nybble_comm nybble_load nybble_state)
