nybble_library(nybble_state
  SOURCES cache_layout.cc cache_plan.cc kv_cache.cc slots.cc state_rows.cc
  DEPS nybble_capacity nybble_kernels)
