#include "shard/step/host_tensor.h"

#include "common/base/rounding.h"

namespace nybble::step {
namespace {

size_t BytesOf(const Tensor& tensor) { return tensor.rows * tensor.stride * SizeOf(tensor.type); }

}  // namespace

HostTensor::HostTensor(int max_rows, int cols, Allocations& memory)
    : bytes_(memory.NewHostSpan<std::byte>(sizeof(float) * max_rows *
                                           (RoundUp(cols, kTensorAlignment) + kTensorAlignment))),
      row_scales_(memory.NewHostSpan<float>(max_rows)) {}

bool HostTensor::HasRoomFor(const Tensor& tensor) const {
  return BytesOf(tensor) <= bytes_.size() && tensor.rows <= std::ssize(row_scales_);
}

void HostTensor::Download(const Tensor& tensor, Backend& backend) {
  copy_ = tensor;
  copy_.data = bytes_.data();
  backend.Download(tensor.data, bytes_.first(BytesOf(tensor)));
  if (tensor.row_scales == nullptr) return;
  copy_.row_scales = row_scales_.data();
  backend.Download(tensor.row_scales, std::as_writable_bytes(row_scales_.first(tensor.rows)));
}

std::vector<float> HostTensor::Row(int row) const {
  const Tensor place = copy_.Rows(row, 1);
  std::vector<float> values(place.cols);
  ToFloats(place.type, place.data, values);
  if (place.row_scales != nullptr) {
    for (float& value : values) value *= *place.row_scales;
  }
  return values;
}

}  // namespace nybble::step
