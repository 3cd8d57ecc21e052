nybble_library(nybble_blocks
  SOURCES adapter_runner.cc attention.cc attention_kinds.cc decoder.cc layer_inputs.cc
    layer_stack.cc linear_runner.cc mixture.cc mlp.cc rotations.cc routed_experts.cc shard_plan.cc
    workspace.cc
  DEPS nybble_comm nybble_load nybble_state)
