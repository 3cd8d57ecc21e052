// Weight matrices in the order that the CPU kernels read them.
//
// Outputs are cut into tiles, and a vector lane is always one output, so no kernel sums across
// lanes. The tiles of a bank's members follow one another.
#ifndef NYBBLE_KERNELS_CPU_PACKED_MATRIX_H_
#define NYBBLE_KERNELS_CPU_PACKED_MATRIX_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/formats/device_memory.h"
#include "kernels/formats/matrix.h"

namespace nybble::cpu {

class PackedMatrix : public Matrix {
 public:
  using Matrix::Matrix;

  // The weights of one output as floats, [inputs]. This is an embedding look-up.
  virtual void ReadRow(int output, float* weights) const = 0;

  // The index among all members' tiles of kTensorAlignment outputs.
  size_t TileOf(size_t member, int tile) const {
    return member * DivideUp(spec().outputs, kTensorAlignment) + tile;
  }
};

// 16-bit weights as [tile][input][output in tile].
class HalfMatrix final : public PackedMatrix {
 public:
  static size_t Bytes(const MatrixSpec& spec);

  // `tile_outputs` depends on the vector width, and divides kTensorAlignment.
  HalfMatrix(const MatrixSpec& spec, int tile_outputs, Buffer storage);

  void WriteRows(int member, int first_output, std::span<const MatrixRow> rows) override;
  void ReadRow(int output, float* weights) const override;

  Half* Tile(int member, int tile) const {
    const size_t first_output = TileOf(member, 0) * kTensorAlignment + tile * tile_outputs_;
    return static_cast<Half*>(storage_.get()) + first_output * spec().inputs;
  }

 private:
  int tile_outputs_;
  Buffer storage_;
};

// FP8 codes as [tile][input][output in tile], then their scales as [tile][group][output in tile].
class Fp8Matrix final : public PackedMatrix {
 public:
  static constexpr int kTileOutputs = kTensorAlignment;

  static size_t Bytes(const MatrixSpec& spec);

  Fp8Matrix(const MatrixSpec& spec, Buffer storage);

  void WriteRows(int member, int first_output, std::span<const MatrixRow> rows) override;
  void ReadRow(int output, float* weights) const override;

  uint8_t* TileCodes(size_t tile, int input) const {
    return static_cast<uint8_t*>(storage_.get()) + (tile * spec().inputs + input) * kTileOutputs;
  }
  Half* TileScales(size_t tile, int group) const {
    return scales_ + (tile * spec().GroupCount() + group) * kTileOutputs;
  }

 private:
  Buffer storage_;
  Half* scales_;
};

// Integer weights as [tile][block][line][output in tile][4 bytes].
//
// The four bytes of an int8 line are four consecutive inputs. An int4 line holds eight: the first
// four in the low nibbles and the next four in the high ones. Blocks sit at multiples of 32 of the
// unsplit matrix, so that none spans two groups; the activations are padded with zeros to match.
//
// Table codes lie as int4 does. The kernel looks each up as a byte, so that it has integers again.
class IntegerMatrix final : public PackedMatrix {
 public:
  static constexpr int kTileOutputs = kTensorAlignment;
  static constexpr int kBlockInputs = 32;
  static constexpr int kLineBytes = 4 * kTileOutputs;

  struct Group {
    std::array<Half, kTileOutputs> scales;
    std::array<uint8_t, kTileOutputs> zeros;
  };

  struct Mxfp4Group {
    std::array<uint8_t, kTileOutputs> exponents;
  };

  // MXFP4's entries are halves from -6 to 6, so their bytes are 0 to 24.
  static constexpr uint8_t kMxfp4Zero = 12;

  static size_t Bytes(const MatrixSpec& spec);

  IntegerMatrix(const MatrixSpec& spec, Buffer storage);

  void WriteRows(int member, int first_output, std::span<const MatrixRow> rows) override;
  void ReadRow(int output, float* weights) const override;

  // Unused inputs at the start of the first block.
  int lead() const { return spec().group_offset % kBlockInputs; }
  int block_count() const { return block_count_; }
  size_t tile_bytes() const { return tile_bytes_; }  // Of its codes.

  uint8_t* TileCodes(size_t tile) const { return codes_ + tile * tile_bytes_; }
  template <typename StoredGroup>
  StoredGroup* TileGroups(size_t tile) const {
    return reinterpret_cast<StoredGroup*>(groups_) + tile * group_count_;
  }

  // A table's entries, rounded to (byte - zero) * step(). Without a table, the step is 1.
  const std::array<uint8_t, 16>& table_bytes() const { return table_bytes_; }
  float step() const { return step_; }

 private:
  void WriteRow(size_t tile, int lane, const MatrixRow& row, std::span<uint8_t> padded_codes);

  int block_count_;
  int group_count_;
  size_t tile_bytes_;
  Buffer storage_;
  uint8_t* codes_;
  uint8_t* groups_;
  std::array<uint8_t, 16> table_bytes_ = {};
  float step_ = 1;
};

}  // namespace nybble::cpu

#endif  // NYBBLE_KERNELS_CPU_PACKED_MATRIX_H_
