#include "common/calibration/cache_entry.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <map>
#include <string>
#include <system_error>

#include "absl/crc/crc32c.h"
#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/base/byte_size.h"
#include "common/base/text_file.h"
#include "common/calibration/fingerprint.h"

namespace nybble::calibration {
namespace {

namespace fs = std::filesystem;

constexpr char kLockFile[] = "nybble.lock";
constexpr char kChecksumsFile[] = "checksums.txt";
constexpr char kPartialOutput[] = "new.partial";

constexpr int kInUseByte = 0;
constexpr int kMakingByte = 1;

enum class Waiting { kNo, kYes };

// Returns false only if another process is in the way. On a file system without locks, the work
// goes on unlocked. A lock belongs to the open file, so a child that inherits the file shares it.
bool SetLock(int file, int byte, short type, Waiting waiting) {
  struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
  const int command = waiting == Waiting::kYes ? F_OFD_SETLKW : F_OFD_SETLK;
  return TEMP_FAILURE_RETRY(fcntl(file, command, &range)) == 0 ||
         (errno != EAGAIN && errno != EACCES);
}

absl::Status CannotWrite(int error, const fs::path& path) {
  return absl::ErrnoToStatus(error, absl::StrCat("cannot write ", path.string()));
}

absl::Status MakeFolder(const fs::path& folder, bool is_private) {
  std::error_code error;
  fs::create_directories(folder.parent_path(), error);
  if (error) return CannotWrite(error.value(), folder.parent_path());
  if (mkdir(folder.c_str(), is_private ? S_IRWXU : ACCESSPERMS) != 0 && errno != EEXIST) {
    return CannotWrite(errno, folder);
  }
  return absl::OkStatus();
}

// A line "DIGEST NAME" for each file but the list itself, by name.
absl::StatusOr<std::string> ListChecksums(const fs::path& folder) {
  std::map<std::string, std::string> digests;
  std::error_code error;
  for (fs::recursive_directory_iterator file(folder, error), end; !error && file != end;
       file.increment(error)) {
    const std::string name = file->path().lexically_relative(folder);
    if (std::error_code ignored; file->is_directory(ignored) || name == kChecksumsFile) continue;
    ABSL_ASSIGN_OR_RETURN(digests[name], FileDigest(file->path()));
  }
  if (error) {
    return absl::ErrnoToStatus(error.value(), absl::StrCat("cannot read ", folder.string()));
  }
  std::string list;
  for (const auto& [name, digest] : digests) absl::StrAppend(&list, digest, " ", name, "\n");
  return list;
}

}  // namespace

absl::StatusOr<std::unique_ptr<CacheEntry>> CacheEntry::Open(const fs::path& folder,
                                                             Creation creation) {
  const fs::path path = folder / kLockFile;
  const bool creates = creation != Creation::kNone;
  while (true) {
    if (creates) {
      ABSL_RETURN_IF_ERROR(MakeFolder(folder, creation == Creation::kPrivate));
    }
    int lock = open(path.c_str(), O_RDWR | O_CLOEXEC | (creates ? O_CREAT : 0), DEFFILEMODE);
    if (lock < 0 && !creates) lock = open(path.c_str(), O_RDONLY | O_CLOEXEC);
    if (lock < 0) return CannotWrite(errno, path);
    auto entry = std::make_unique<CacheEntry>(folder, lock);
    SetLock(lock, kInUseByte, F_RDLCK, Waiting::kYes);
    // The wait may have been for a process that was removing the entry.
    if (struct stat file{}; fstat(lock, &file) == 0 && file.st_nlink == 0) continue;
    futimens(lock, nullptr);
    return entry;
  }
}

std::optional<fs::file_time_type> CacheEntry::LastUse(const fs::path& folder) {
  std::error_code error;
  const fs::file_time_type time = fs::last_write_time(folder / kLockFile, error);
  return error ? std::nullopt : std::optional(time);
}

bool CacheEntry::RemoveIfUnused(const fs::path& folder) {
  const CacheEntry entry(folder, open((folder / kLockFile).c_str(), O_RDWR | O_CLOEXEC));
  if (entry.lock_ < 0 || !SetLock(entry.lock_, kInUseByte, F_WRLCK, Waiting::kNo)) return false;
  // The lock goes last, so that nobody can begin to use the entry while it still has files.
  entry.DiscardModel();
  entry.DiscardUnfinishedWork();
  std::error_code error;
  if (!fs::remove(folder / kLockFile, error)) return false;
  fs::remove(folder, error);
  return true;
}

CacheEntry::~CacheEntry() {
  if (lock_ >= 0) close(lock_);
}

absl::StatusOr<uint32_t> CacheEntry::Verify() const {
  if (std::error_code error; !fs::exists(model(), error)) return absl::NotFoundError("");
  const absl::StatusOr<std::string> recorded = ReadWholeFile(model() / kChecksumsFile, kMiB);
  const absl::StatusOr<std::string> found = ListChecksums(model());
  if (!recorded.ok() || !found.ok() || *recorded != *found) {
    return absl::DataLossError(
        absl::StrCat("The calibrated weights in ", model().string(), " are damaged"));
  }
  absl::crc32c_t checksum{};
  for (const std::string_view line : absl::StrSplit(*found, '\n')) {
    if (line.ends_with(".safetensors")) checksum = absl::ExtendCrc32c(checksum, line);
  }
  return static_cast<uint32_t>(checksum);
}

absl::Status CacheEntry::BeginMaking() const {
  if (access(folder_.c_str(), W_OK) != 0) return CannotWrite(errno, folder_);
  if (!SetLock(lock_, kMakingByte, F_WRLCK, Waiting::kNo)) {
    LOG(INFO) << "Waiting for another process, which is calibrating this model";
    SetLock(lock_, kMakingByte, F_WRLCK, Waiting::kYes);
  }
  return absl::OkStatus();
}

void CacheEntry::EndMaking() const { SetLock(lock_, kMakingByte, F_UNLCK, Waiting::kNo); }

bool CacheEntry::HasUnfinishedWork() const {
  std::error_code ignored;
  return fs::exists(folder_ / kPartialOutput, ignored);
}

void CacheEntry::DiscardUnfinishedWork() const {
  std::error_code ignored;  // Whatever is left makes the next write fail.
  fs::remove_all(folder_ / kPartialOutput, ignored);
  fs::remove_all(output(), ignored);
}

void CacheEntry::DiscardModel() const {
  std::error_code ignored;
  fs::remove_all(model(), ignored);
}

// Nothing is synced: what a power failure loses, Verify notices.
absl::Status CacheEntry::Finish() const {
  ABSL_ASSIGN_OR_RETURN(const std::string list, ListChecksums(output()));
  if (!(std::ofstream(output() / kChecksumsFile) << list << std::flush)) {
    return CannotWrite(errno, output() / kChecksumsFile);
  }
  std::error_code error;
  fs::rename(output(), model(), error);
  return error ? CannotWrite(error.value(), model()) : absl::OkStatus();
}

}  // namespace nybble::calibration
