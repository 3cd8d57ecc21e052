#include "shard/load/adapter.h"

#include <bit>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/model/adapters/adapter_modules.h"
#include "common/model/source/adapter_files.h"

namespace nybble::load {
namespace {

absl::StatusOr<StoredTensor> FloatsOf(const Checkpoint& file, const std::string& name) {
  const TensorRecord& record = file.records().at(name);
  if (!FloatTypeOf(record.dtype)) {
    return absl::InvalidArgumentError(absl::StrCat("the tensor ", name, " has the type ",
                                                   record.dtype, "; save it as F32, F16 or BF16"));
  }
  return file.Find(name, record.shape, kFloatDtypes);
}

absl::StatusOr<Adapter> Open(const source::AdapterOption& option, const ModelConfig& model) {
  ABSL_ASSIGN_OR_RETURN(const AdapterConfig config, source::ReadAdapterConfig(option.folder));
  ABSL_ASSIGN_OR_RETURN(const std::string file_name, source::FindAdapterWeights(option.folder));
  Adapter adapter{.option = option};
  ABSL_ASSIGN_OR_RETURN(adapter.file, OpenWeightFiles(option.folder, {&file_name, 1}));
  const Checkpoint::Records& records = adapter.file->records();
  TensorShapes shapes;
  for (const auto& [name, record] : records) shapes[name] = record.shape;
  ABSL_ASSIGN_OR_RETURN(const AdaptedModules modules, MatchAdapter(config, shapes, model));

  absl::crc32c_t checksum{};
  for (const auto& [name, module] : modules) {
    LowRankUpdate& update = adapter.updates[name] = {.low_rank = module.low_rank};
    ABSL_ASSIGN_OR_RETURN(update.a, FloatsOf(*adapter.file, module.a));
    ABSL_ASSIGN_OR_RETURN(update.b, FloatsOf(*adapter.file, module.b));
    if (!module.base_copy.empty()) {
      ABSL_ASSIGN_OR_RETURN(update.base_copy, FloatsOf(*adapter.file, module.base_copy));
    }
    checksum = absl::ExtendCrc32c(
        checksum, absl::StrCat(name, "*", std::bit_cast<uint32_t>(module.low_rank.scale)));
    checksum = absl::ExtendCrc32c(checksum, records.at(module.a).bytes);
    checksum = absl::ExtendCrc32c(checksum, records.at(module.b).bytes);
  }
  adapter.checksum = static_cast<uint32_t>(checksum);
  return adapter;
}

}  // namespace

absl::StatusOr<std::vector<Adapter>> OpenAdapters(std::span<const source::AdapterOption> options,
                                                  const ModelConfig& model) {
  std::vector<Adapter> adapters;
  for (const source::AdapterOption& option : options) {
    absl::StatusOr<Adapter> adapter = Open(option, model);
    if (!adapter.ok()) return source::OfAdapter(option, adapter.status());
    adapters.push_back(*std::move(adapter));
  }
  return adapters;
}

}  // namespace nybble::load
