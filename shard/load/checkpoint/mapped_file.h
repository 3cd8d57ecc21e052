// PLACEHOLDER: include common/base/mapped_file.h.
#ifndef NYBBLE_SHARD_LOAD_CHECKPOINT_MAPPED_FILE_H_
#define NYBBLE_SHARD_LOAD_CHECKPOINT_MAPPED_FILE_H_

#include "common/base/mapped_file.h"

namespace nybble::load {
using base::MappedFile;
}  // namespace nybble::load

#endif  // NYBBLE_SHARD_LOAD_CHECKPOINT_MAPPED_FILE_H_
