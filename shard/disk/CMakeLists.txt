nybble_library(nybble_disk
  SOURCES disk_cache.cc entry_folder.cc task_queue.cc
  DEPS nybble_state absl::cleanup OpenSSL::Crypto)
