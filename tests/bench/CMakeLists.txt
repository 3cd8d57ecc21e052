nybble_program(machine_limits SOURCES machine_limits.cc DEPS nybble_cpu_backend)
set_target_properties(machine_limits PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
