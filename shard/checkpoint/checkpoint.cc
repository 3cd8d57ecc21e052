#include "shard/checkpoint/checkpoint.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace nybble {
namespace {

template <typename Element>
void ReadStrided(FloatType type, const std::byte* first, size_t stride, std::span<float> out) {
  std::array<Element, 256> piece;
  for (size_t done = 0; done < out.size(); done += piece.size()) {
    const size_t count = std::min(piece.size(), out.size() - done);
    for (size_t i = 0; i < count; ++i) {
      std::memcpy(&piece[i], first + (done + i) * stride * sizeof(Element), sizeof(Element));
    }
    ToFloats(type, piece.data(), out.subspan(done, count));
  }
}

}  // namespace

void StoredTensor::Read(int row, int first_col, std::span<float> out) const {
  const std::byte* first = data + (row * row_stride + first_col * col_stride) * SizeOf(type);
  if (col_stride == 1) {
    ToFloats(type, first, out);
  } else if (type == FloatType::kFp32) {
    ReadStrided<float>(type, first, col_stride, out);
  } else {
    ReadStrided<Half>(type, first, col_stride, out);
  }
}

}  // namespace nybble
