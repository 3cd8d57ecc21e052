// Weight matrices in the order that the GPU reads them.
//
// A matrix is cut into tiles of 128 outputs, and a tile into steps of 128 inputs, padded with zero
// weights. Each step of each tile is one record, and a tile's records are adjacent:
//
//     codes     [4 patches along the inputs][4 along the outputs][16-byte piece][lane]
//     groups    [1, 2 or 4] of fp16 scales[128], then for integers uint8 zeros[128]
//
// A lane's pieces hold 8 inputs of each of its 4 outputs, as patch.cuh has them. fp16 matrices are
// plain [outputs][inputs] instead, padded alike, so that cuBLASLt reads them too.
#ifndef NYBBLE_KERNELS_CUDA_WEIGHT_LAYOUT_H_
#define NYBBLE_KERNELS_CUDA_WEIGHT_LAYOUT_H_

#include <array>
#include <cstddef>
#include <cstdint>

namespace nybble::cuda {

inline constexpr int kTileOutputs = 128;
inline constexpr int kStepInputs = 128;
inline constexpr int kPieceBytes = 16;

enum class Coding { kHalf, kInt8, kInt4, kFp8, kTable };
inline constexpr int kCodingCount = 5;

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

// Which of an octet's fields holds an input. For int4, nibbles i and i + 4 unpack side by side.
constexpr int FieldOf(Coding coding, int input) {
  return coding == Coding::kInt4 ? input / 2 + input % 2 * 4 : input;
}

struct WeightView {
  constexpr const std::byte* Record(int tile, int step) const {
    return data + (static_cast<size_t>(tile) * steps + step) * record_bytes;
  }
  constexpr size_t PaddedInputs() const { return static_cast<size_t>(steps) * kStepInputs; }

  const std::byte* data = nullptr;
  Coding coding = Coding::kHalf;
  int outputs = 0;
  int inputs = 0;
  int steps = 0;
  int record_bytes = 0;
  int group_shift = 0;  // A stored group spans 2^group_shift inputs: 32, 64 or 128.

  // The 16 fp16 entries of a table: their low bytes, then their high bytes.
  std::array<uint32_t, 8> table = {};
};

}  // namespace nybble::cuda

#endif  // NYBBLE_KERNELS_CUDA_WEIGHT_LAYOUT_H_
