// The files of the cache on disk. Several processes may use one folder at once.

#ifndef NYBBLE_SHARD_DISK_ENTRY_FOLDER_H_
#define NYBBLE_SHARD_DISK_ENTRY_FOLDER_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>

#include "absl/status/status.h"

namespace nybble::disk {

// A SHA-256 of all that decides an entry's bits.
using EntryName = std::array<uint8_t, 32>;

EntryName HashOf(std::string_view bytes);

// An entry is one file, named in hexadecimal, with a header and then the bytes. The header repeats
// the name and has a checksum. A file appears whole, by renaming, and is never changed, so no lock
// is needed. Its time of modification is when it was last used.
//
// Every method may block for as long as the disk does. One thread may write while another reads.
class EntryFolder {
 public:
  // Uses a folder within `parent` that only this user can open. The files of all processes together
  // are kept under `max_bytes`.
  EntryFolder(const std::filesystem::path& parent, int64_t max_bytes);

  const std::filesystem::path& path() const { return path_; }

  bool Has(const EntryName& name) const;
  // The same, and if it exists, it now counts as the most recently used.
  bool Touch(const EntryName& name) const;

  // Touches the entry too. Fails with NOT_FOUND if there is no such entry. One that is damaged, has
  // another size or belongs to another user is deleted, and gives DATA_LOSS.
  absl::Status Read(const EntryName& name, std::span<std::byte> bytes) const;

  // Makes the folder if need be, and first deletes the least recently used entries if it is full.
  absl::Status Write(const EntryName& name, std::span<const std::byte> bytes);

 private:
  std::filesystem::path PathOf(const EntryName& name) const;
  absl::Status Create() const;
  void MakeRoom(int64_t bytes);

  std::filesystem::path path_;
  int64_t max_bytes_;
  // How much more this process may write before it must count the folder's files again.
  int64_t allowance_ = 0;
};

}  // namespace nybble::disk

#endif  // NYBBLE_SHARD_DISK_ENTRY_FOLDER_H_
