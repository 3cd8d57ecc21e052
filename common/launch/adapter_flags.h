// The flag --lora-adapters, and the finding of the files that it names.

#ifndef NYBBLE_COMMON_LAUNCH_ADAPTER_FLAGS_H_
#define NYBBLE_COMMON_LAUNCH_ADAPTER_FLAGS_H_

#include <vector>

#include "absl/status/status.h"
#include "common/launch/command_line.h"
#include "common/launch/options.h"

namespace nybble::launch {

// Each use of the flag adds to `adapters`.
Flag AdaptersFlag(std::vector<source::AdapterOption>& adapters);

absl::Status CheckAdapterOptions(const ServeOptions& options);

// Sets each adapter's folder, downloading what the cache lacks. With `update`, that of a Hub id is
// its revision's newest commit.
absl::Status FindAdapters(const source::ModelOptions& model, bool update,
                          std::vector<source::AdapterOption>& adapters);

}  // namespace nybble::launch

#endif  // NYBBLE_COMMON_LAUNCH_ADAPTER_FLAGS_H_
