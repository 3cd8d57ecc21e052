// A safetensors file is an 8-byte length, a JSON header of that length, and the tensors' bytes.
#include <algorithm>
#include <cstring>
#include <map>
#include <optional>
#include <set>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/json_file.h"
#include "shard/checkpoint/checkpoint.h"
#include "shard/checkpoint/mapped_file.h"

namespace nybble {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;
using Shape = Checkpoint::Shape;

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
constexpr std::string_view kFetchAgain = "; delete it and download or copy it again";

struct Entry {
  std::string file;
  std::string dtype;
  Shape shape;
  std::string_view bytes;
};

absl::Status Damaged(std::string_view file, std::string_view cause) {
  return absl::DataLossError(absl::StrCat(file, " ", cause, kFetchAgain));
}

std::optional<Shape> ReadSizes(const Json& record, const char* key) {
  const auto list = record.find(key);
  if (list == record.end() || !list->is_array()) return std::nullopt;
  Shape sizes;
  for (const Json& size : *list) {
    if (!size.is_number_unsigned() || size.get<int64_t>() < 0) return std::nullopt;
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

absl::StatusOr<Entry> ParseEntry(const std::string& file, const std::string& name,
                                 const Json& record, std::string_view data) {
  const std::optional<Shape> shape = ReadSizes(record, "shape");
  const std::optional<Shape> offsets = ReadSizes(record, "data_offsets");
  if (!shape || !offsets || offsets->size() != 2 || offsets->front() > offsets->back() ||
      !record.contains("dtype") || !record["dtype"].is_string()) {
    return Damaged(file, absl::StrCat("has a malformed record for the tensor ", name));
  }
  if (std::cmp_greater(offsets->back(), data.size())) {
    return Damaged(file, absl::StrCat("is truncated: the tensor ", name, " ends ",
                                      offsets->back() - data.size(), " bytes past its end"));
  }
  return Entry{file, record["dtype"].get<std::string>(), *shape,
               data.substr(offsets->front(), offsets->back() - offsets->front())};
}

// Splits a file into its header and its data.
absl::StatusOr<std::pair<std::string_view, std::string_view>> SplitFile(const std::string& file,
                                                                        std::string_view bytes) {
  if (bytes.starts_with("version https://git-lfs")) {
    return absl::DataLossError(
        absl::StrCat(file, " is a Git LFS pointer and not the weights; run `git lfs pull` there"));
  }
  uint64_t length = 0;
  if (bytes.size() < sizeof(length)) return Damaged(file, "is truncated: it has no header");
  std::memcpy(&length, bytes.data(), sizeof(length));
  bytes.remove_prefix(sizeof(length));
  if (length > kMaxHeaderBytes) return Damaged(file, "is not a safetensors file");
  if (length > bytes.size()) return Damaged(file, "is truncated inside its header");
  return std::pair(bytes.substr(0, length), bytes.substr(length));
}

std::optional<FloatType> FloatTypeOf(std::string_view dtype) {
  if (dtype == "F32") return FloatType::kFp32;
  if (dtype == "F16") return FloatType::kFp16;
  if (dtype == "BF16") return FloatType::kBf16;
  return std::nullopt;
}

class Safetensors final : public Checkpoint {
 public:
  explicit Safetensors(fs::path folder) : folder_(std::move(folder)) {}

  absl::Status AddFile(const std::string& file_name) {
    const std::string file = (folder_ / file_name).string();
    ABSL_ASSIGN_OR_RETURN(files_.emplace_back(), MappedFile::Open(file));
    ABSL_ASSIGN_OR_RETURN(const auto parts, SplitFile(file, files_.back().bytes));
    ABSL_ASSIGN_OR_RETURN(const Json header, ParseJsonObject(parts.first, "the header of " + file));

    std::vector<std::pair<const char*, const char*>> extents;
    for (const auto& [name, record] : header.items()) {
      if (name == "__metadata__") continue;
      ABSL_ASSIGN_OR_RETURN(const Entry entry, ParseEntry(file, name, record, parts.second));
      extents.emplace_back(entry.bytes.data(), entry.bytes.data() + entry.bytes.size());
      if (const auto [earlier, added] = entries_.emplace(name, entry); !added) {
        return absl::DataLossError(absl::StrCat("the tensor ", name, " is in both ", file, " and ",
                                                earlier->second.file, "; use files of one model"));
      }
    }
    std::ranges::sort(extents);
    const auto overlap = [](const auto& a, const auto& b) { return a.second > b.first; };
    if (std::ranges::adjacent_find(extents, overlap) != extents.end()) {
      return Damaged(file, "has tensors that overlap");
    }
    return absl::OkStatus();
  }

  std::vector<std::string> TensorNames() const override {
    std::vector<std::string> names;
    for (const auto& [name, entry] : entries_) names.push_back(name);
    return names;
  }

  absl::StatusOr<StoredTensor> Find(const std::string& name, const Shape& shape) const override {
    const auto found = entries_.find(name);
    if (found == entries_.end()) {
      return absl::NotFoundError(absl::StrCat("the checkpoint in ", folder_.string(),
                                              " has no tensor ", name,
                                              "; check that config.json belongs to these weights"));
    }
    const Entry& entry = found->second;
    const std::string subject = absl::StrCat("the tensor ", name, " in ", entry.file);
    const std::optional<FloatType> type = FloatTypeOf(entry.dtype);
    if (!type) {
      return absl::UnimplementedError(absl::StrCat(subject, " has the type ", entry.dtype,
                                                   "; use a checkpoint in F32, F16 or BF16"));
    }
    if (entry.shape != shape) {
      return absl::InvalidArgumentError(
          absl::StrCat(subject, " has the shape [", absl::StrJoin(entry.shape, ", "),
                       "], but config.json gives [", absl::StrJoin(shape, ", "),
                       "]; check that config.json belongs to these weights"));
    }
    size_t bytes = SizeOf(*type);
    for (const int64_t size : shape) bytes *= size;
    if (bytes != entry.bytes.size()) {
      return Damaged(entry.file, absl::StrCat("gives the tensor ", name, " ", entry.bytes.size(),
                                              " bytes where its shape needs ", bytes));
    }
    return StoredTensor{name, *type, reinterpret_cast<const std::byte*>(entry.bytes.data()),
                        static_cast<size_t>(shape.back())};
  }

 private:
  fs::path folder_;
  std::vector<MappedFile> files_;
  std::map<std::string, Entry> entries_;
};

absl::StatusOr<std::set<std::string>> ListFiles(const fs::path& folder) {
  std::error_code ignored;
  if (fs::exists(folder / "model.safetensors", ignored)) {
    return std::set<std::string>{"model.safetensors"};
  }
  const fs::path index_path = folder / "model.safetensors.index.json";
  if (!fs::exists(index_path, ignored)) {
    return absl::NotFoundError(
        absl::StrCat(folder.string(),
                     " has neither model.safetensors nor model.safetensors.index.json; save the "
                     "model as safetensors, or use --load-format dummy for random weights"));
  }
  ABSL_ASSIGN_OR_RETURN(const Json index, ReadJsonObject(index_path));
  const auto weight_map = index.find("weight_map");
  if (weight_map == index.end() || !weight_map->is_object() || weight_map->empty()) {
    return Damaged(index_path.string(), "has no weight_map");
  }
  std::set<std::string> files;
  for (const Json& file : *weight_map) {
    const fs::path path =
        fs::path(file.is_string() ? file.get<std::string>() : "").lexically_normal();
    if (path.empty() || path.is_absolute() || *path.begin() == "..") {
      return Damaged(index_path.string(),
                     absl::StrCat("lists ", file.dump(), ", which is not a file in its folder"));
    }
    files.insert(path.string());
  }
  return files;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Checkpoint>> OpenSafetensors(const fs::path& folder) {
  ABSL_ASSIGN_OR_RETURN(const std::set<std::string> files, ListFiles(folder));
  auto checkpoint = std::make_unique<Safetensors>(folder);
  for (const std::string& file : files) ABSL_RETURN_IF_ERROR(checkpoint->AddFile(file));
  return checkpoint;
}

}  // namespace nybble
