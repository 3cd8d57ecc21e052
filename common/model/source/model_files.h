// Which files of a model's repository Nybble needs, in the order in which it obtains them.
#ifndef NYBBLE_COMMON_MODEL_SOURCE_MODEL_FILES_H_
#define NYBBLE_COMMON_MODEL_SOURCE_MODEL_FILES_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/model/source/model_resolver.h"

namespace nybble::source {

// Where the files of a snapshot come from: the cache alone, or the Hub.
struct SnapshotFiles {
  std::filesystem::path snapshot;
  // Makes a file of the snapshot present if it can, and tells whether it is.
  std::function<absl::StatusOr<bool>(const std::string& name)> obtain;
  // The names of the files that there are to obtain.
  std::function<absl::StatusOr<std::vector<std::string>>()> list;
  // The first bytes of a file, up to `size`, without obtaining it. Empty if there is no such file.
  // Only the Hub has this.
  std::function<absl::StatusOr<std::string>(const std::string& name, int64_t size)> peek;
};

// Obtains the small files first, and runs the request's checks before any weights. Returns the name
// of the first file that the model needs and lacks, or nothing if it is complete.
absl::StatusOr<std::string> GatherModelFiles(const ModelRequest& request,
                                             const SnapshotFiles& source);

// The same for an adapter, whose config is checked before its weights are obtained.
absl::StatusOr<std::string> GatherAdapterFiles(const SnapshotFiles& source);

}  // namespace nybble::source

#endif  // NYBBLE_COMMON_MODEL_SOURCE_MODEL_FILES_H_
