// Weight matrices in the order that the GPU reads them.
//
// A matrix is cut into tiles of 128 outputs, and a tile into steps of 128 inputs, padded with zero
// weights. Each step of each tile is one record, and a tile's records are adjacent:
//
//     codes     [4 patches along the inputs][4 along the outputs][16-byte piece][lane]
//     groups    [1, 2 or 4] of fp16 scales[128], then for integers uint8 zeros[128];
//               in MXFP4, of uint8 exponents[128]
//
// A lane's pieces hold 8 inputs of each of its 4 outputs, as patch.cuh has them. fp16 matrices are
// plain [outputs][inputs] instead, so that cuBLASLt reads them too. They are padded only to a
// lane's outputs and a patch's inputs, since an adapter's matrices are far thinner than a tile or a
// step.
//
// The members of a bank follow one another.
#ifndef NYBBLE_KERNELS_CUDA_WEIGHT_LAYOUT_H_
#define NYBBLE_KERNELS_CUDA_WEIGHT_LAYOUT_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "common/base/rounding.h"

namespace nybble::cuda {

inline constexpr int kTileOutputs = 128;
inline constexpr int kStepInputs = 128;
inline constexpr int kPieceBytes = 16;
inline constexpr int kLaneOutputs = 4;
inline constexpr int kPatchInputs = 32;

enum class Coding { kHalf, kInt8, kInt4, kFp8, kTable, kMxfp4 };
inline constexpr int kCodingCount = 6;

constexpr int BitsOf(Coding coding) {
  if (coding == Coding::kHalf) return 16;
  return coding == Coding::kInt8 || coding == Coding::kFp8 ? 8 : 4;
}

constexpr bool HasZeros(Coding coding) {
  return coding == Coding::kInt8 || coding == Coding::kInt4;
}

constexpr int CodeBytes(Coding coding) { return kTileOutputs * kStepInputs * BitsOf(coding) / 8; }

constexpr int GroupBytes(Coding coding) {
  if (coding == Coding::kHalf) return 0;
  if (coding == Coding::kMxfp4) return kTileOutputs;
  return kTileOutputs * (HasZeros(coding) ? 3 : 2);
}

// Where in a record the codes of 8 inputs of one output start. Both count within the record.
constexpr int OctetOffset(Coding coding, unsigned output, unsigned input) {
  const unsigned octet_bytes = BitsOf(coding);
  const unsigned patch = input / 32 * 4 + output / 32;
  const unsigned lane = output % 32 / 4 * 4 + input % 32 / 8;
  const unsigned in_lane = output % 4 * octet_bytes;
  const unsigned piece = patch * (4 * octet_bytes / kPieceBytes) + in_lane / kPieceBytes;
  return static_cast<int>((piece * 32 + lane) * kPieceBytes + in_lane % kPieceBytes);
}

struct WeightView {
  constexpr const std::byte* Record(int tile, int step) const {
    return data + (static_cast<size_t>(tile) * steps + step) * record_bytes;
  }
  constexpr int Tiles() const { return DivideUp(outputs, kTileOutputs); }

  const std::byte* data = nullptr;
  Coding coding = Coding::kHalf;
  int outputs = 0;
  int inputs = 0;
  size_t padded_inputs = 0;
  size_t member_bytes = 0;
  int steps = 0;
  int record_bytes = 0;
  int group_shift = 0;  // A stored group spans 2^group_shift inputs: 32, 64 or 128.

  // The 16 fp16 entries of a table: their low bytes, then their high bytes.
  std::array<uint32_t, 8> table = {};
};

}  // namespace nybble::cuda

#endif  // NYBBLE_KERNELS_CUDA_WEIGHT_LAYOUT_H_
