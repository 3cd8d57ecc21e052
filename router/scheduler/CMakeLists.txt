nybble_library(nybble_scheduler
  SOURCES batcher.cc batcher_admission.cc batcher_drafting.cc batcher_planning.cc
    batcher_recovery.cc drafter.cc page_allocator.cc page_allocator_tiers.cc page_keys.cc
    page_store.cc scheduler.cc
  DEPS nybble_common absl::flat_hash_map OpenSSL::Crypto)
