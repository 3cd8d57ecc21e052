nybble_library(nybble_text
  SOURCES added_tokens.cc bpe.cc byte_level.cc detokenizer.cc field.cc nfc.cc normalizer.cc
    pipeline.cc post_processor.cc pre_tokenizer.cc regex.cc regex_dialect.cc splitter.cc
    stop_matcher.cc tokenizer.cc unicode.cc
  DEPS nybble_common absl::flat_hash_map absl::flat_hash_set PkgConfig::PCRE2 PkgConfig::UTF8PROC)
