nybble_library(nybble_memory
  SOURCES disk_tier.cc host_tier.cc page_keys.cc page_promises.cc page_store.cc prefix_search.cc
    sequence_memory.cc state_keeper.cc
  DEPS nybble_base nybble_capacity absl::flat_hash_map OpenSSL::Crypto)
