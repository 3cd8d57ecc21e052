nybble_library(nybble_shard_client
  SOURCES messages.cc shard_client.cc
  DEPS nybble_common nybble_host nybble_shard_proto)
