#include "shard/comm/nccl_memory.h"

#include <cstdlib>
#include <filesystem>
#include <string_view>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "common/byte_size.h"

namespace nybble {
namespace {

// Between GPUs that cannot reach each other's memory, NCCL may put the buffers of each connection
// there, about 10 MB for each of a few channels.
constexpr int64_t kBytesPerShard = 64 * kMiB;

}  // namespace

int64_t FreeSharedMemory() {
  std::error_code error;
  const std::filesystem::space_info space = std::filesystem::space("/dev/shm", error);
  return error ? 0 : static_cast<int64_t>(space.available);
}

absl::Status CheckNcclSharedMemory(int shards_on_host, int64_t free_bytes) {
  const char* disabled = std::getenv("NCCL_SHM_DISABLE");
  const int64_t needed = shards_on_host * kBytesPerShard;
  if (shards_on_host == 1 || free_bytes >= needed ||
      (disabled != nullptr && std::string_view(disabled) == "1")) {
    return absl::OkStatus();
  }
  return absl::ResourceExhaustedError(absl::StrCat(
      "NCCL needs ", FormatByteSize(needed), " of /dev/shm for ", shards_on_host,
      " shards, and there is ", FormatByteSize(free_bytes),
      "; give the container --shm-size=1g, or set NCCL_SHM_DISABLE=1, which may be slower"));
}

}  // namespace nybble
