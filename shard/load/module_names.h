// Finds a model's modules among a checkpoint's names, whose prefixes depend on the class that saved
// it: with or without a head, and alone or wrapped together with vision and audio models.

#ifndef NYBBLE_SHARD_LOAD_MODULE_NAMES_H_
#define NYBBLE_SHARD_LOAD_MODULE_NAMES_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "common/model/model_config.h"
#include "shard/load/checkpoint/tensor_finder.h"

namespace nybble::load {

// The name under which other engines expect a stored tensor. A model that was saved without its
// head lacks the body's prefix.
std::string UsualName(const TensorNames& names, std::string_view stored);

class ModuleNames {
 public:
  ModuleNames(const TensorNames& names, const TensorFinder& finder);

  // These give the stored name or, for a module that is missing, the likeliest one.
  std::string InBody(std::string_view module) const;
  std::string Head() const;
  std::string LayerPrefix(int index) const;  // It ends with a dot.

  // An unused tensor inside a layer means arithmetic that we would leave out, and is an error.
  // Others are parts beside the language model, such as a value head, which transformers skips too.
  absl::Status CheckUnused(bool quantized, bool logs) const;

 private:
  std::string FirstStored(const std::vector<std::string>& prefixes, std::string_view module) const;
  bool IsInLayer(std::string_view tensor) const;

  TensorNames names_;
  const TensorFinder& finder_;
  std::vector<std::string> body_prefixes_;  // The likeliest first.
};

}  // namespace nybble::load

#endif  // NYBBLE_SHARD_LOAD_MODULE_NAMES_H_
