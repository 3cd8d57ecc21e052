nybble_library(nybble_anthropic_api
  SOURCES answers.cc messages.cc requests.cc toolbox.cc
  DEPS nybble_http_api)
