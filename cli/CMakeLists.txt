nybble_library(nybble_cli
  SOURCES chat/command.cc chat/conversation.cc chat/interrupts.cc chat/line_editor.cc
    chat/own_server.cc child_process.cc download.cc generate.cc generate_flags.cc own_programs.cc
    prompt.cc remote.cc serve.cc supervisor.cc tgi_json.cc
  DEPS nybble::client nybble_program nybble_request_json nybble_router_setup nybble_text
    PkgConfig::EDITLINE)

nybble_program(nybble SOURCES main.cc DEPS nybble_cli)

nybble_library(nybble_corpus SOURCES corpus.cc DEPS nybble_text)

add_subdirectory(eval)
add_subdirectory(quantize)
