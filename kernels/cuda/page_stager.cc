#include "kernels/cuda/page_stager.h"

#include <algorithm>
#include <span>
#include <vector>

#include "absl/log/check.h"

namespace nybble::cuda {
namespace {

constexpr size_t kMostPages = 4096;

}  // namespace

PageStager::PageStager(Stream& stream, Allocations& memory, size_t buffer_bytes) : stream_(stream) {
  stream.handle();
  Check(cudaStreamCreateWithFlags(&copies_, cudaStreamNonBlocking));
  for (cudaEvent_t* event : {&filled_, &released_.front(), &released_.back()}) {
    Check(cudaEventCreateWithFlags(event, cudaEventDisableTiming));
  }
  for (DeviceSpan<std::byte>& buffer : buffers_) buffer = memory.NewSpan<std::byte>(buffer_bytes);
  table_ = memory.NewSpan<int32_t>(kMostPages);
}

PageStager::~PageStager() {
  if (stream_.handle() == nullptr || copies_ == nullptr) return;
  for (cudaEvent_t event : {released_.front(), released_.back(), filled_})
    LogFailure(cudaEventDestroy(event));
  LogFailure(cudaStreamDestroy(copies_));
}

int PageStager::Room(size_t page_bytes) const {
  CHECK_LE(page_bytes, buffers_.front().size);
  return static_cast<int>(std::min(buffers_.front().size / page_bytes, kMostPages));
}

void PageStager::Synchronize() {
  Check(cudaEventRecord(released_[1 - current_], stream_.handle()));
}

PoolView PageStager::Stage(const PoolView& host, const Pages& pages, UploadRing& uploads) {
  Check(cudaEventRecord(released_[current_], stream_.handle()));
  current_ = 1 - current_;
  Check(cudaStreamWaitEvent(copies_, released_[current_], 0));

  // The buffer has them in the host's order, so that each run of adjacent ones takes one copy.
  const std::span<const int32_t> ids(host.table.Row(pages.slot) + pages.first,
                                     pages.end - pages.first);
  std::vector<int32_t> sorted(ids.begin(), ids.end());
  std::ranges::sort(sorted);
  std::vector<int32_t> places;
  for (const int32_t id : ids) {
    places.push_back(static_cast<int32_t>(std::ranges::lower_bound(sorted, id) - sorted.begin()));
  }
  uploads.Upload(std::as_bytes(std::span(places)), table_.data);

  std::byte* buffer = buffers_[current_].data;
  for (size_t first = 0, end = 1; first < sorted.size() && stream_.ok(); first = end++) {
    while (end < sorted.size() && sorted[end] == sorted[end - 1] + 1) ++end;
    Check(cudaMemcpy2DAsync(buffer + first * pages.bytes, pages.bytes,
                            host.data + sorted[first] * host.page_stride, host.page_stride,
                            pages.bytes, end - first, cudaMemcpyHostToDevice, copies_));
  }
  Check(cudaEventRecord(filled_, copies_));
  return {.layout = host.layout,
          .data = buffer,
          .page_stride = pages.bytes,
          .table = {.data = table_.data - pages.first, .stride = 0}};
}

void PageStager::AwaitStaged() { Check(cudaStreamWaitEvent(stream_.handle(), filled_, 0)); }

}  // namespace nybble::cuda
