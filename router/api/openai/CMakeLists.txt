nybble_library(nybble_openai_api
  SOURCES embeddings.cc tokenizer_routes.cc answers.cc chat_fields.cc chat_message.cc
    logprobs.cc prompt.cc requests.cc
  DEPS nybble_http_api)
