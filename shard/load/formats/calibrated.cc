#include "shard/load/formats/readers.h"

namespace nybble::load {

std::optional<CodedMatrix> ReadCalibrated(const Module& module,
                                          const Quantization& /*quantization*/,
                                          TensorFinder& finder) {
  finder.Fail(module.name, "PLACEHOLDER");
  return std::nullopt;
}

}  // namespace nybble::load
