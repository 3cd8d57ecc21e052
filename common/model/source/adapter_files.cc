#include "common/model/source/adapter_files.h"

#include <cstdint>
#include <fstream>
#include <optional>
#include <system_error>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/base/json_cursor.h"
#include "common/model/adapters/adapter_modules.h"

namespace nybble::source {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kMaxHeaderBytes = 16 << 20;

// A safetensors file begins with the length of its JSON header.
std::optional<TensorShapes> PeekShapes(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  uint64_t length = 0;
  file.read(reinterpret_cast<char*>(&length), sizeof(length));
  if (!file || length > kMaxHeaderBytes) return std::nullopt;
  std::string text(length, ' ');
  file.read(text.data(), std::ssize(text));
  const absl::StatusOr<Json> header = ParseJsonObject(text, path.string());
  if (!header.ok()) return std::nullopt;

  TensorShapes shapes;
  absl::Status status;
  JsonCursor::InFile(*header, "", status)
      .ForEachMember([&](std::string_view name, const JsonCursor& record) {
        if (name == "__metadata__") return;
        const std::vector<int> sizes = record["shape"].Or(std::vector<int>());
        shapes[std::string(name)].assign(sizes.begin(), sizes.end());
      });
  return status.ok() ? std::optional(std::move(shapes)) : std::nullopt;
}

absl::Status CheckAdapter(const fs::path& folder, const ModelConfig& model) {
  ABSL_ASSIGN_OR_RETURN(const AdapterConfig config, ReadAdapterConfig(folder));
  const std::optional<TensorShapes> shapes = PeekShapes(folder / kAdapterWeightFiles[0]);
  return shapes ? MatchAdapter(config, *shapes, model).status() : absl::OkStatus();
}

}  // namespace

absl::StatusOr<AdapterConfig> ReadAdapterConfig(const fs::path& folder) {
  const fs::path path = folder / kAdapterConfigFile;
  ABSL_ASSIGN_OR_RETURN(const Json json, ReadJsonObject(path));
  return AdapterConfig::Parse(json, path);
}

absl::StatusOr<std::string> FindAdapterWeights(const fs::path& folder) {
  for (const char* name : kAdapterWeightFiles) {
    if (std::error_code ignored; fs::exists(folder / name, ignored)) return name;
  }
  return absl::NotFoundError(absl::StrCat(folder.string(), " has no ", kAdapterWeightFiles[0],
                                          " or ", kAdapterWeightFiles[1]));
}

absl::Status OfAdapter(const AdapterOption& adapter, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat("the adapter ", adapter.id, ": ", status.message())};
}

absl::Status CheckAdapters(std::span<const AdapterOption> adapters, const ModelConfig& model) {
  for (const AdapterOption& adapter : adapters) {
    if (adapter.folder.empty()) continue;
    ABSL_RETURN_IF_ERROR(OfAdapter(adapter, CheckAdapter(adapter.folder, model)));
  }
  return absl::OkStatus();
}

}  // namespace nybble::source
