nybble_library(nybble_cli
  SOURCES bench/command.cc bench/event_stream.cc bench/figures.cc bench/grpc_target.cc bench/load.cc
    bench/openai_target.cc bench/plot.cc bench/report.cc bench/workload.cc
    chat/command.cc chat/conversation.cc interrupts.cc chat/line_editor.cc
    chat/own_server.cc child_process.cc download.cc generate.cc generate_flags.cc host.cc
    own_programs.cc prompt.cc remote.cc serve.cc supervisor.cc tgi_json.cc
    serve_arguments.cc
  DEPS nybble::client nybble_program nybble_request_json nybble_router_setup nybble_text
    CURL::libcurl PkgConfig::EDITLINE)

nybble_program(nybble SOURCES main.cc DEPS nybble_cli)

nybble_library(nybble_corpus SOURCES corpus.cc DEPS nybble_text)

add_subdirectory(eval)
add_subdirectory(quantize)
