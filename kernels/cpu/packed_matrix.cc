#include "kernels/cpu/packed_matrix.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>
#include <vector>

#include "common/base/rounding.h"
#include "kernels/formats/code_values.h"

namespace nybble::cpu {
namespace {

using Integers = IntegerMatrix;

constexpr uint8_t kTableZero = 128;

// Of all members, with kTensorAlignment outputs each.
size_t TileCount(const MatrixSpec& spec) {
  return size_t{1} * spec.members * DivideUp(spec.outputs, kTensorAlignment);
}

int BlockCount(const MatrixSpec& spec) {
  return DivideUp(spec.group_offset % Integers::kBlockInputs + spec.inputs, Integers::kBlockInputs);
}

size_t TileBytes(const MatrixSpec& spec) {
  return size_t{Integers::kTileOutputs} * Integers::kBlockInputs * BlockCount(spec) *
         BitsPerWeight(spec.format) / 8;
}

}  // namespace

size_t HalfMatrix::Bytes(const MatrixSpec& spec) {
  return sizeof(Half) * TileCount(spec) * kTensorAlignment * spec.inputs;
}

HalfMatrix::HalfMatrix(const MatrixSpec& spec, int tile_outputs, Buffer storage)
    : PackedMatrix(spec), tile_outputs_(tile_outputs), storage_(std::move(storage)) {}

void HalfMatrix::WriteRows(int member, int first_output, std::span<const MatrixRow> rows) {
  const size_t stride = tile_outputs_;
  for (int output = first_output; const MatrixRow& row : rows) {
    Half* column = Tile(member, output / tile_outputs_) + output % tile_outputs_;
    for (size_t input = 0; input < row.halves.size(); ++input) {
      column[input * stride] = row.halves[input];
    }
    ++output;
  }
}

void HalfMatrix::ReadRow(int output, float* weights) const {
  const Half* column = Tile(0, output / tile_outputs_) + output % tile_outputs_;
  std::array<Half, 256> piece;
  for (size_t first = 0; first < static_cast<size_t>(spec().inputs); first += piece.size()) {
    const size_t count = std::min(piece.size(), spec().inputs - first);
    for (size_t i = 0; i < count; ++i) piece[i] = column[(first + i) * tile_outputs_];
    ToFloats(HalfType(spec().format), piece.data(), {weights + first, count});
  }
}

size_t Fp8Matrix::Bytes(const MatrixSpec& spec) {
  return TileCount(spec) * kTileOutputs * (spec.inputs + sizeof(Half) * spec.GroupCount());
}

Fp8Matrix::Fp8Matrix(const MatrixSpec& spec, Buffer storage)
    : PackedMatrix(spec),
      storage_(std::move(storage)),
      scales_(reinterpret_cast<Half*>(TileCodes(TileCount(spec), 0))) {}

void Fp8Matrix::WriteRows(int member, int first_output, std::span<const MatrixRow> rows) {
  for (int output = first_output; const MatrixRow& row : rows) {
    const size_t tile = TileOf(member, output / kTileOutputs);
    uint8_t* codes = TileCodes(tile, 0) + output % kTileOutputs;
    Half* scales = TileScales(tile, 0) + output % kTileOutputs;
    for (size_t i = 0; i < row.codes.size(); ++i) codes[i * kTileOutputs] = row.codes[i];
    for (size_t i = 0; i < row.scales.size(); ++i) scales[i * kTileOutputs] = row.scales[i];
    ++output;
  }
}

void Fp8Matrix::ReadRow(int output, float* weights) const {
  const int tile = output / kTileOutputs;
  const int lane = output % kTileOutputs;
  for (int input = 0; input < spec().inputs; ++input) {
    weights[input] = Fp16ToFloat(TileScales(tile, spec().GroupOf(input))[lane]) *
                     Fp8Value(TileCodes(tile, input)[lane]);
  }
}

size_t IntegerMatrix::Bytes(const MatrixSpec& spec) {
  const size_t group_bytes =
      spec.format == WeightFormat::kMxfp4 ? sizeof(Mxfp4Group) : sizeof(Group);
  return TileCount(spec) * (TileBytes(spec) + spec.GroupCount() * group_bytes);
}

IntegerMatrix::IntegerMatrix(const MatrixSpec& spec, Buffer storage)
    : PackedMatrix(spec),
      block_count_(BlockCount(spec)),
      group_count_(spec.GroupCount()),
      tile_bytes_(TileBytes(spec)),
      storage_(std::move(storage)),
      codes_(static_cast<uint8_t*>(storage_.get())),
      groups_(codes_ + TileCount(spec) * tile_bytes_) {
  if (!HasTable(spec.format)) return;
  const bool is_mxfp4 = spec.format == WeightFormat::kMxfp4;
  // All but one of FP4's magnitudes are twelfths.
  step_ = is_mxfp4 ? 0.5F : 1.0F / (spec.format == WeightFormat::kFp4 ? 120 : 127);
  std::ranges::transform(TableOf(spec.format), table_bytes_.begin(), [&](float entry) {
    return (is_mxfp4 ? kMxfp4Zero : kTableZero) + std::lround(entry / step_);
  });
}

void IntegerMatrix::WriteRows(int member, int first_output, std::span<const MatrixRow> rows) {
  std::vector<uint8_t> padded_codes(block_count_ * kBlockInputs);
  for (int output = first_output; const MatrixRow& row : rows) {
    WriteRow(TileOf(member, output / kTileOutputs), output % kTileOutputs, row, padded_codes);
    ++output;
  }
}

void IntegerMatrix::WriteRow(size_t tile, int lane, const MatrixRow& row,
                             std::span<uint8_t> padded_codes) {
  for (int group = 0; group < group_count_; ++group) {
    if (spec().format == WeightFormat::kMxfp4) {
      TileGroups<Mxfp4Group>(tile)[group].exponents[lane] = row.exponents[group];
      continue;
    }
    Group& stored = TileGroups<Group>(tile)[group];
    stored.scales[lane] = row.scales[group];
    stored.zeros[lane] = row.zeros.empty() ? kTableZero : row.zeros[group];
  }

  std::ranges::copy(row.codes, padded_codes.begin() + lead());
  const auto four_codes = [&](size_t input) {
    uint32_t word = 0;
    std::memcpy(&word, &padded_codes[input], 4);
    return word;
  };
  const bool nibbles = BitsPerWeight(spec().format) == 4;
  uint8_t* line = TileCodes(tile) + 4 * lane;
  for (size_t input = 0; input < padded_codes.size(); input += nibbles ? 8 : 4) {
    const uint32_t word = four_codes(input) | (nibbles ? four_codes(input + 4) << 4 : 0);
    std::memcpy(line, &word, 4);
    line += kLineBytes;
  }
}

void IntegerMatrix::ReadRow(int output, float* weights) const {
  const int lane = output % kTileOutputs;
  const int tile = output / kTileOutputs;
  const uint8_t* lines = TileCodes(tile) + 4 * lane;
  const bool nibbles = BitsPerWeight(spec().format) == 4;
  const auto code_at = [&](unsigned at) {
    if (!nibbles) return int{lines[at / 4 * kLineBytes + at % 4]};
    return lines[at / 8 * kLineBytes + at % 4] >> (at & 4) & 15;
  };
  for (int group = 0, input = 0; group < group_count_; ++group) {
    const float scale = spec().format == WeightFormat::kMxfp4
                            ? Mxfp4Scale(TileGroups<Mxfp4Group>(tile)[group].exponents[lane])
                            : Fp16ToFloat(TileGroups<Group>(tile)[group].scales[lane]);
    const int zero = HasZeroPoints(spec().format) ? TileGroups<Group>(tile)[group].zeros[lane] : 0;
    const int end = std::min((group + 1) * spec().group_size - spec().group_offset, spec().inputs);
    for (; input < end; ++input) {
      weights[input] = scale * CodeValue(spec().format, code_at(lead() + input), zero);
    }
  }
}

}  // namespace nybble::cpu
