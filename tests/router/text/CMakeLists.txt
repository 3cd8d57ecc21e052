nybble_test(text_test
  SOURCES detokenizer_test.cc small_tokenizer.cc tokenizer_test.cc
  DEPS nybble_text)

nybble_test(reply_test
  SOURCES call_round_trip_test.cc chat_rig.cc reply_test.cc small_tokenizer.cc
  DEPS nybble_engine)
add_dependencies(reply_test nybble-grammar)

# Driven by tests/e2e/test_tokenizer.py.
nybble_test_program(tokenize_lines SOURCES tokenize_lines.cc DEPS nybble_text)
