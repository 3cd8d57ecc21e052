nybble_library(nybble_text
  SOURCES stop_matcher.cc
  DEPS nybble_common absl::flat_hash_map PkgConfig::PCRE2 PkgConfig::UTF8PROC)
