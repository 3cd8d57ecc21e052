#include "common/hub/model_cache.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <random>
#include <system_error>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace nybble {
namespace {

namespace fs = std::filesystem;

absl::Status CreateFolder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  return error ? CacheWriteError(path, error.value()) : absl::OkStatus();
}

absl::Status WriteFile(const fs::path& path, std::string_view text) {
  ABSL_RETURN_IF_ERROR(CreateFolder(path.parent_path()));
  std::ofstream file(path);
  file << text << std::flush;
  return file ? absl::OkStatus() : CacheWriteError(path, errno);
}

}  // namespace

bool IsCommitHash(std::string_view text) {
  return text.size() == 40 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

absl::Status CacheWriteError(const fs::path& path, int error_number) {
  return absl::FailedPreconditionError(
      absl::StrCat("cannot write ", path.string(), ": ", std::strerror(error_number),
                   "; set HF_HOME to a writable folder with enough room"));
}

ModelCache::ModelCache(const fs::path& cache_folder, std::string_view model_id) {
  const std::string name = "models--" + absl::StrReplaceAll(model_id, {{"/", "--"}});
  folder_ = fs::absolute(cache_folder) / name;
  lock_folder_ = fs::absolute(cache_folder) / ".locks" / name;
}

fs::path ModelCache::Snapshot(const std::string& commit) const {
  return folder_ / "snapshots" / commit;
}

fs::path ModelCache::Blob(const std::string& etag) const { return folder_ / "blobs" / etag; }

fs::path ModelCache::Lock(const std::string& etag) const { return lock_folder_ / (etag + ".lock"); }

std::optional<std::string> ModelCache::CommitOf(const std::string& revision) const {
  std::string commit = absl::AsciiStrToLower(revision);
  if (!IsCommitHash(commit)) std::ifstream(folder_ / "refs" / revision) >> commit;
  return IsCommitHash(commit) ? std::optional(commit) : std::nullopt;
}

bool ModelCache::Has(const std::string& commit, const std::string& name) const {
  std::error_code error;
  return fs::is_regular_file(Snapshot(commit) / name, error);
}

bool ModelCache::IsKnownAbsent(const std::string& commit, const std::string& name) const {
  std::error_code error;
  return fs::exists(folder_ / ".no_exist" / commit / name, error);
}

absl::Status ModelCache::Prepare() const {
  ABSL_RETURN_IF_ERROR(CreateFolder(folder_ / "blobs"));
  return CreateFolder(lock_folder_);
}

absl::Status ModelCache::Link(const std::string& commit, const std::string& name,
                              const std::string& etag) const {
  const fs::path link = Snapshot(commit) / name;
  ABSL_RETURN_IF_ERROR(CreateFolder(link.parent_path()));
  std::error_code error;
  if (fs::equivalent(link, Blob(etag), error)) return absl::OkStatus();
  fs::remove(link, error);
  fs::create_symlink(Blob(etag).lexically_relative(link.parent_path()), link, error);
  return error ? CacheWriteError(link, error.value()) : absl::OkStatus();
}

absl::Status ModelCache::MarkAbsent(const std::string& commit, const std::string& name) const {
  if (IsKnownAbsent(commit, name)) return absl::OkStatus();
  return WriteFile(folder_ / ".no_exist" / commit / name, "");
}

absl::Status ModelCache::SetCommit(const std::string& revision, const std::string& commit) const {
  if (CommitOf(revision) == commit) return absl::OkStatus();
  const fs::path ref = folder_ / "refs" / revision;
  const fs::path draft = folder_ / absl::StrCat("ref.", std::random_device()(), ".incomplete");
  ABSL_RETURN_IF_ERROR(CreateFolder(ref.parent_path()));
  ABSL_RETURN_IF_ERROR(WriteFile(draft, commit));
  std::error_code error;
  fs::rename(draft, ref, error);
  return error ? CacheWriteError(ref, error.value()) : absl::OkStatus();
}

}  // namespace nybble
