#include "shard/comm/nccl_memory.h"

#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "common/byte_size.h"

namespace nybble {
namespace {

// Between GPUs that cannot reach each other's memory, NCCL may put the buffers of each connection
// there, about 10 MB for each of a few channels.
constexpr int64_t kBytesPerShard = 64 * kMiB;

}  // namespace

int64_t SharedMemorySize() {
  std::error_code error;
  const std::filesystem::space_info space = std::filesystem::space("/dev/shm", error);
  return error ? 0 : static_cast<int64_t>(space.capacity);
}

std::string FitNcclToSharedMemory(int shards_on_host, int64_t bytes) {
  constexpr char kSwitch[] = "NCCL_SHM_DISABLE";
  const int64_t needed = shards_on_host * kBytesPerShard;
  if (shards_on_host == 1 || bytes >= needed || std::getenv(kSwitch) != nullptr) return "";
  setenv(kSwitch, "1", /*overwrite=*/0);
  return absl::StrCat(
      "NCCL needs ", FormatByteSize(needed), " of /dev/shm for ", shards_on_host,
      " shards, and there is ", FormatByteSize(bytes),
      ", so it does without, which may be slower; give the container --shm-size=1g");
}

}  // namespace nybble
