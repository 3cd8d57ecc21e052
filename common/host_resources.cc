#include "common/host_resources.h"

#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/rounding.h"

namespace nybble {
namespace {

namespace fs = std::filesystem;

// The positive number that follows the word `label` in a file, or that starts it if `label` is
// empty. Unset where the file says "max" or -1 for no limit.
std::optional<int64_t> ReadNumber(const fs::path& path, std::string_view label = "") {
  std::ifstream file(path);
  std::string word;
  while (word != label && file >> word) {
  }
  int64_t number = 0;
  if (file >> word && absl::SimpleAtoi(word, &number) && number > 0) return number;
  return std::nullopt;
}

std::optional<int64_t> CoreQuota(const fs::path& cgroup) {
  std::optional<int64_t> quota = ReadNumber(cgroup / "cpu.max");  // "<quota> <period>"
  std::optional<int64_t> period = ReadNumber(cgroup / "cpu.max", absl::StrCat(quota.value_or(0)));
  if (!quota) {
    quota = ReadNumber(cgroup / "cpu/cpu.cfs_quota_us");
    period = ReadNumber(cgroup / "cpu/cpu.cfs_period_us");
  }
  if (!quota || !period) return std::nullopt;
  return DivideUp(*quota, *period);
}

}  // namespace

int AvailableCores(const fs::path& root) {
  cpu_set_t allowed;
  CPU_ZERO(&allowed);
  sched_getaffinity(0, sizeof(allowed), &allowed);
  std::set<std::string> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    std::string siblings = absl::StrCat(cpu);
    std::ifstream(
        root / absl::StrCat("sys/devices/system/cpu/cpu", cpu, "/topology/thread_siblings_list")) >>
        siblings;
    cores.insert(siblings);
  }
  const int64_t quota = CoreQuota(root / "sys/fs/cgroup").value_or(CPU_SETSIZE);
  return static_cast<int>(std::clamp<int64_t>(std::ssize(cores), 1, quota));
}

int64_t AvailableMemory(const fs::path& root) {
  const std::optional<int64_t> kibibytes = ReadNumber(root / "proc/meminfo", "MemAvailable:");
  int64_t available = kibibytes ? *kibibytes * 1024 : std::numeric_limits<int64_t>::max();
  const auto apply_limit = [&](const fs::path& limit_file, std::string_view used_label) {
    if (const std::optional<int64_t> limit = ReadNumber(limit_file)) {
      const int64_t used =
          ReadNumber(limit_file.parent_path() / "memory.stat", used_label).value_or(0);
      available = std::min(available, std::max<int64_t>(*limit - used, 0));
    }
  };
  apply_limit(root / "sys/fs/cgroup/memory.max", "anon");
  apply_limit(root / "sys/fs/cgroup/memory/memory.limit_in_bytes", "total_rss");
  return available;
}

void AllowManyOpenFiles() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace nybble
