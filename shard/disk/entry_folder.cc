#include "shard/disk/entry_folder.h"

#include <fcntl.h>
#include <openssl/sha.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/crc/crc32c.h"
#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "common/base/byte_size.h"

namespace nybble::disk {
namespace {

namespace fs = std::filesystem;

struct Header {
  EntryName name = {};
  uint32_t checksum = 0;  // A CRC-32C of the bytes.

  bool operator==(const Header&) const = default;
};

// Each process counts the files again after it has written this share of what was then free. So up
// to this many can write at once without overfilling the folder.
constexpr int kWriters = 16;

// Old entries are deleted when less than a sixteenth is free, until an eighth is.
constexpr int kFullDivisor = 16;
constexpr int kFreedDivisor = 8;

std::string_view AsText(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

Header HeaderOf(const EntryName& name, std::span<const std::byte> bytes) {
  return {name, static_cast<uint32_t>(absl::ComputeCrc32c(AsText(bytes)))};
}

absl::Status Failure(std::string_view action, const fs::path& path, int error = errno) {
  return absl::ErrnoToStatus(error, absl::StrCat("cannot ", action, " ", path.string()));
}

// Repeats `transfer`, which is read or write, until all is done. A read at the end gives false too.
template <typename Byte>
bool TransferAll(auto transfer, int file, std::span<Byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = transfer(file, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    bytes = bytes.subspan(count);
  }
  return true;
}

struct StoredFile {
  std::pair<time_t, int64_t> last_use;  // Seconds and nanoseconds.
  int64_t bytes = 0;
  fs::path path;
};

// They include what a killed process has left half written, which so ages and goes like the rest.
std::vector<StoredFile> FilesIn(const fs::path& folder) {
  std::vector<StoredFile> files;
  std::error_code error;
  for (fs::directory_iterator next(folder, error), end; !error && next != end;
       next.increment(error)) {
    struct stat status = {};
    if (lstat(next->path().c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    files.push_back(
        {{status.st_mtim.tv_sec, status.st_mtim.tv_nsec}, status.st_size, next->path()});
  }
  return files;
}

}  // namespace

EntryName HashOf(std::string_view bytes) {
  EntryName hash;
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), hash.data());
  return hash;
}

EntryFolder::EntryFolder(const fs::path& parent, int64_t max_bytes)
    : path_(parent / absl::StrCat("nybble-kv-", geteuid())), max_bytes_(max_bytes) {}

fs::path EntryFolder::PathOf(const EntryName& name) const {
  return path_ / absl::BytesToHexString(AsText(std::as_bytes(std::span(name))));
}

bool EntryFolder::Has(const EntryName& name) const {
  return access(PathOf(name).c_str(), F_OK) == 0;
}

bool EntryFolder::Touch(const EntryName& name) const {
  return utimensat(AT_FDCWD, PathOf(name).c_str(), nullptr, AT_SYMLINK_NOFOLLOW) == 0;
}

absl::Status EntryFolder::Read(const EntryName& name, std::span<std::byte> bytes) const {
  const fs::path path = PathOf(name);
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
  if (file < 0) return Failure("read", path);
  const absl::Cleanup close_file = [file] { close(file); };
  struct stat status = {};
  Header header;
  if (fstat(file, &status) == 0 && status.st_uid == geteuid() &&
      std::cmp_equal(status.st_size, sizeof(header) + bytes.size()) &&
      TransferAll(read, file, std::as_writable_bytes(std::span(&header, 1))) &&
      TransferAll(read, file, bytes) && header == HeaderOf(name, bytes)) {
    futimens(file, nullptr);
    return absl::OkStatus();
  }
  unlink(path.c_str());
  return absl::DataLossError(absl::StrCat(path.string(), " is damaged, and has been deleted"));
}

// Nothing is synced: after a power cut, the checksum tells what did not reach the disk.
absl::Status EntryFolder::Write(const EntryName& name, std::span<const std::byte> bytes) {
  const Header header = HeaderOf(name, bytes);
  const auto size = static_cast<int64_t>(sizeof(header) + bytes.size());
  if (size > max_bytes_) {
    return absl::ResourceExhaustedError(
        absl::StrCat("an entry of ", FormatByteSize(size), " is larger than --kv-disk-size"));
  }
  ABSL_RETURN_IF_ERROR(Create());
  if (size > allowance_) MakeRoom(size);
  allowance_ -= size;

  std::string partial = path_ / "partial-XXXXXX";
  const int file = mkostemp(partial.data(), O_CLOEXEC);  // Only its owner can read it.
  if (file < 0) return Failure("write to", path_);
  const bool written = TransferAll(write, file, std::as_bytes(std::span(&header, 1))) &&
                       TransferAll(write, file, bytes);
  if (close(file) == 0 && written && rename(partial.c_str(), PathOf(name).c_str()) == 0) {
    return absl::OkStatus();
  }
  const int error = errno;
  unlink(partial.c_str());
  allowance_ = 0;
  return Failure("write to", path_, error);
}

absl::Status EntryFolder::Create() const {
  std::error_code error;
  fs::create_directories(path_.parent_path(), error);
  if (error) return Failure("make", path_.parent_path(), error.value());
  struct stat status = {};
  if ((mkdir(path_.c_str(), S_IRWXU) != 0 && errno != EEXIST) ||
      lstat(path_.c_str(), &status) != 0) {
    return Failure("make", path_);
  }
  if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid()) {
    return absl::PermissionDeniedError(
        absl::StrCat(path_.string(), " is not a folder of this user's own"));
  }
  // Kubernetes opens a volume's folders to the pod's group at each start.
  const bool is_private = (status.st_mode & (S_IRWXG | S_IRWXO)) == 0;
  if (!is_private && chmod(path_.c_str(), S_IRWXU) != 0) return Failure("protect", path_);
  return absl::OkStatus();
}

void EntryFolder::MakeRoom(int64_t bytes) {
  std::vector<StoredFile> files = FilesIn(path_);
  int64_t used = 0;
  for (const StoredFile& file : files) used += file.bytes;
  // On a disk with less room than the limit, new entries must replace old ones all the same.
  std::error_code error;
  const uintmax_t room = std::min<uintmax_t>(fs::space(path_, error).available, max_bytes_);
  const int64_t limit = std::min(max_bytes_, used + static_cast<int64_t>(room));
  int64_t free = limit - used - bytes;
  if (free < limit / kFullDivisor) {
    std::ranges::sort(files, {}, &StoredFile::last_use);
    for (const StoredFile& file : files) {
      if (free >= limit / kFreedDivisor) break;
      unlink(file.path.c_str());
      free += file.bytes;
    }
  }
  allowance_ = bytes + free / kWriters;
}

}  // namespace nybble::disk
