#include "kernels/cuda/device_matrix.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/formats/code_values.h"

namespace nybble::cuda {
namespace {

static_assert(Matrix::kRowBlock == kTileOutputs);

Coding CodingOf(WeightFormat format) {
  if (format == WeightFormat::kMxfp4) return Coding::kMxfp4;
  if (HasTable(format)) return Coding::kTable;
  if (format == WeightFormat::kFp8) return Coding::kFp8;
  if (format == WeightFormat::kInt8) return Coding::kInt8;
  return format == WeightFormat::kInt4 ? Coding::kInt4 : Coding::kHalf;
}

// The largest power of two, up to a step, that no group boundary falls inside. A group that is
// longer, or that the slice cuts, has its scale stored several times.
int GroupShift(const MatrixSpec& spec) {
  if (!IsQuantized(spec.format) || spec.GroupCount() == 1)
    return std::countr_zero(0U + kStepInputs);
  return std::countr_zero(0U + (kStepInputs | spec.group_size | spec.group_offset));
}

WeightView LayoutOf(const MatrixSpec& spec) {
  WeightView view{.coding = CodingOf(spec.format),
                  .outputs = spec.outputs,
                  .inputs = spec.inputs,
                  .steps = DivideUp(spec.inputs, kStepInputs),
                  .group_shift = GroupShift(spec)};
  view.record_bytes =
      CodeBytes(view.coding) + (kStepInputs >> view.group_shift) * GroupBytes(view.coding);
  if (view.coding == Coding::kHalf) {
    view.padded_inputs = RoundUp(spec.inputs, kPatchInputs);
    view.member_bytes = sizeof(Half) * RoundUp(spec.outputs, kLaneOutputs) * view.padded_inputs;
  } else {
    view.padded_inputs = RoundUp(spec.inputs, kStepInputs);
    view.member_bytes = size_t{1} * view.Tiles() * view.steps * view.record_bytes;
  }
  for (int code = 0; view.coding == Coding::kTable && code < 16; ++code) {
    const uint32_t entry = FloatToFp16(TableOf(spec.format)[code]);
    view.table[code / 4] |= (entry & 0xFF) << code % 4 * 8;
    view.table[4 + code / 4] |= entry >> 8 << code % 4 * 8;
  }
  return view;
}

// The word that holds the 4-bit codes of 8 inputs, in the order that is cheapest to unpack.
template <Coding kCoding>
uint32_t PackNibbles(const uint8_t* codes) {
  uint32_t word = 0;
#pragma GCC unroll 8
  for (int input = 0; input < 8; ++input) {
    const uint32_t code = codes[input];
    if constexpr (kCoding == Coding::kInt4) {
      word |= code << 4 * (input / 2 + input % 2 * 4);  // Nibbles i and i + 4 unpack side by side.
    } else if constexpr (kCoding == Coding::kMxfp4) {
      // Each half of the word gives four bytes, of which the even and the odd ones form pairs. The
      // sign lies where its byte needs it, or for the second half 4 bits lower.
      const int half = input / 4;
      const int byte = input % 2 * 2 + input % 4 / 2;
      word |= (code & 7) << (16 * half + 4 * byte) | code >> 3 << (8 * byte + 7 - 4 * half);
    } else {
      word |= code << 4 * input;
    }
  }
  return word;
}

// `codes` is whole steps long.
template <Coding kCoding>
void PackOctets(std::span<const uint8_t> codes, int output, size_t record_bytes, std::byte* tile) {
  for (size_t input = 0; input < codes.size(); input += 8) {
    std::byte* octet = tile + input / kStepInputs * record_bytes +
                       OctetOffset(kCoding, output, input % kStepInputs);
    if constexpr (BitsOf(kCoding) == 8) {
      std::memcpy(octet, &codes[input], 8);
    } else {
      const uint32_t word = PackNibbles<kCoding>(&codes[input]);
      std::memcpy(octet, &word, 4);
    }
  }
}

}  // namespace

size_t DeviceMatrix::Bytes(const MatrixSpec& spec) {
  return spec.members * LayoutOf(spec).member_bytes;
}

absl::StatusOr<std::unique_ptr<Matrix>> DeviceMatrix::Create(const MatrixSpec& spec,
                                                             Stream& stream) {
  CHECK(spec.format != WeightFormat::kBf16);
  if (1 << GroupShift(spec) < 32) {
    return absl::InvalidArgumentError(
        absl::StrCat("on a GPU, quantized weights split only at multiples of 32, and a slice of ",
                     spec.inputs, " inputs does not start at one; use fewer shards"));
  }
  ABSL_ASSIGN_OR_RETURN(Buffer storage, stream.Allocate(Bytes(spec), Backend::Placement::kDevice));
  return std::make_unique<DeviceMatrix>(spec, std::move(storage), stream);
}

DeviceMatrix::DeviceMatrix(const MatrixSpec& spec, Buffer storage, Stream& stream)
    : Matrix(spec), storage_(std::move(storage)), stream_(stream), view_(LayoutOf(spec)) {
  view_.data = static_cast<const std::byte*>(storage_.get());
}

void DeviceMatrix::WriteRows(int member, int first_output, std::span<const MatrixRow> rows) {
  const size_t tile_bytes = view_.coding == Coding::kHalf
                                ? sizeof(Half) * kTileOutputs * view_.padded_inputs
                                : size_t{1} * view_.steps * view_.record_bytes;
  const size_t offset = first_output / kTileOutputs * tile_bytes;
  std::vector<std::byte> tile(std::min(tile_bytes, view_.member_bytes - offset));
  for (int output = 0; const MatrixRow& row : rows) {
    if (view_.coding == Coding::kHalf) {
      std::memcpy(&tile[output * view_.padded_inputs * sizeof(Half)], row.halves.data(),
                  row.halves.size_bytes());
    } else {
      PackCodes(output, row, tile);
      PackGroups(output, row, tile);
    }
    ++output;
  }
  if (const std::scoped_lock lock(room_mutex_); !stream_.MakeRoom()) return;
  // From memory that is not pinned, the copy has read its source when the call returns.
  std::byte* place = static_cast<std::byte*>(storage_.get()) + member * view_.member_bytes + offset;
  stream_.Check(
      cudaMemcpyAsync(place, tile.data(), tile.size(), cudaMemcpyHostToDevice, stream_.handle()),
      "loading weights");
}

void DeviceMatrix::PackCodes(int output, const MatrixRow& row, std::span<std::byte> tile) const {
  std::vector<uint8_t> codes(row.codes.begin(), row.codes.end());
  codes.resize(view_.padded_inputs,
               row.zeros.empty() ? CodeOfZero(spec().format) : row.zeros.back());
  auto pack = PackOctets<Coding::kInt8>;
  if (view_.coding == Coding::kInt4) pack = PackOctets<Coding::kInt4>;
  if (view_.coding == Coding::kTable) pack = PackOctets<Coding::kTable>;
  if (view_.coding == Coding::kMxfp4) pack = PackOctets<Coding::kMxfp4>;
  pack(codes, output, view_.record_bytes, tile.data());
}

// Stored groups beyond the last input keep a scale of zero.
void DeviceMatrix::PackGroups(int output, const MatrixRow& row, std::span<std::byte> tile) const {
  for (int input = 0; input < view_.inputs; input += 1 << view_.group_shift) {
    const size_t record = size_t{1} * (input / kStepInputs) * view_.record_bytes;
    std::byte* stored =
        &tile[record + CodeBytes(view_.coding) +
              (input % kStepInputs >> view_.group_shift) * GroupBytes(view_.coding)];
    const int group = spec().GroupOf(input);
    if (view_.coding == Coding::kMxfp4) {
      stored[output] = std::byte{row.exponents[group]};
      continue;
    }
    std::memcpy(stored + output * sizeof(Half), &row.scales[group], sizeof(Half));
    if (HasZeros(view_.coding)) {
      stored[kTileOutputs * sizeof(Half) + output] = std::byte{row.zeros[group]};
    }
  }
}

}  // namespace nybble::cuda
