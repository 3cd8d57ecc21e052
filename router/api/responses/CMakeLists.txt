nybble_library(nybble_responses_api
  SOURCES answers.cc input.cc output_item.cc requests.cc toolbox.cc
  DEPS nybble_http_api)
