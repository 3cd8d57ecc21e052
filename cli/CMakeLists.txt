nybble_library(nybble_cli
  SOURCES child_process.cc download.cc generate.cc generate_flags.cc prompt.cc quantize.cc
    serve.cc supervisor.cc tgi_json.cc
  DEPS nybble_program nybble_api_proto nybble_router_setup nybble_text)

nybble_program(nybble SOURCES main.cc DEPS nybble_cli)

add_subdirectory(quantize)
