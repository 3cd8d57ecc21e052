nybble_library(nybble_text
  SOURCES added_tokens.cc bpe.cc byte_level.cc decoder.cc detokenizer.cc field.cc metaspace.cc
    nfc.cc normalizer.cc pipeline.cc post_processor.cc pre_tokenizer.cc regex.cc regex_dialect.cc
    replacement.cc sentence_piece.cc splitter.cc stop_matcher.cc tokenizer.cc tokenizer_config.cc
    unicode.cc
    bpe_files.cc encoder.cc
  DEPS nybble_common absl::flat_hash_map absl::flat_hash_set absl::str_format protobuf::libprotobuf
    PkgConfig::PCRE2 PkgConfig::SENTENCEPIECE PkgConfig::UTF8PROC)
