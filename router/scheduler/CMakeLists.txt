nybble_library(nybble_scheduler
  SOURCES batcher.cc page_allocator.cc scheduler.cc
  DEPS nybble_common)
