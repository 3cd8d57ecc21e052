#include "kernels/cuda/page_stager.h"

#include <algorithm>
#include <numeric>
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
  std::vector<int32_t> pages(kMostPages);
  std::iota(pages.begin(), pages.end(), 0);
  in_order_ = memory.NewCopy(pages);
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

PoolView PageStager::Stage(const PoolView& host, const Pages& pages) {
  Check(cudaEventRecord(released_[current_], stream_.handle()));
  current_ = 1 - current_;
  Check(cudaStreamWaitEvent(copies_, released_[current_], 0));

  // One copy for each run of pages that are adjacent on the host, as most are.
  const int32_t* table = host.table.Row(pages.slot);
  std::byte* buffer = buffers_[current_].data;
  for (int first = pages.first, end = first + 1; first < pages.end && stream_.ok(); first = end++) {
    while (end < pages.end && table[end] == table[end - 1] + 1) ++end;
    Check(cudaMemcpy2DAsync(buffer + (first - pages.first) * pages.bytes, pages.bytes,
                            host.Keys(pages.slot, first, 0), host.page_stride, pages.bytes,
                            end - first, cudaMemcpyHostToDevice, copies_));
  }
  Check(cudaEventRecord(filled_, copies_));
  return {.layout = host.layout,
          .data = buffer,
          .page_stride = pages.bytes,
          .table = {.data = in_order_.data - pages.first, .stride = 0}};
}

void PageStager::AwaitStaged() { Check(cudaStreamWaitEvent(stream_.handle(), filled_, 0)); }

}  // namespace nybble::cuda
