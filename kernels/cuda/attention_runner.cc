#include "kernels/cuda/attention_runner.h"

#include <algorithm>
#include <utility>

#include "absl/log/check.h"

namespace nybble::cuda {

AttentionRunner::AttentionRunner(Stream& stream, Allocations& memory, const WorkLimits& limits)
    : stream_(stream), merge_(stream.Prepare(MergeAttentionKernel())) {
  size_t plan_bytes = 0;
  size_t partial_floats = 0;
  for (int size = 0; size <= limits.head_size; ++size) {
    if (!SupportsHeadSize(size)) continue;
    Kernels& kernels = kernels_[size];
    kernels.wide = stream.Prepare(WideAttentionKernel(size));
    for (const int queries : {kMostNarrowQueries / 2, kMostNarrowQueries}) {
      kernels.narrow[queries] = stream.Prepare(NarrowAttentionKernel(size, queries));
      const AttentionRoom room = kernels.Room(queries);
      plan_bytes = std::max(plan_bytes, room.MostPlanBytes(limits.rows, limits.query_heads));
      partial_floats = std::max(partial_floats, room.MostPartials() * PartialFloats(size));
    }
  }
  device_plan_ = memory.NewSpan<std::byte>(plan_bytes);
  if (limits.host_threads > 0) {
    totals_ = memory.NewSpan<float>(size_t{1} * limits.rows * limits.query_heads *
                                    PartialFloats(limits.head_size));
  }
  partials_ = memory.NewSpan<float>(partial_floats + totals_.size);
}

void AttentionRunner::Plan(const AttentionOutline& outline, UploadRing& uploads) {
  plan_.Make(outline, RoomFor(outline));
  UploadPlan(uploads);
}

void AttentionRunner::PlanParts(const AttentionOutline& outline,
                                std::span<const AttentionPart> parts, UploadRing& uploads) {
  plan_.MakeForParts(outline, parts, RoomFor(outline));
  UploadPlan(uploads);
}

void AttentionRunner::PlanMerges(std::vector<MergeTask> merges, UploadRing& uploads) {
  plan_.MakeOfMerges(std::move(merges));
  UploadPlan(uploads);
}

AttentionRoom AttentionRunner::RoomFor(const AttentionOutline& outline) {
  const bool few = LargestGroup(outline.first_query) <= kMostNarrowQueries / 2;
  narrow_queries_ = few ? kMostNarrowQueries / 2 : kMostNarrowQueries;
  return kernels_.at(outline.head_size).Room(narrow_queries_);
}

void AttentionRunner::UploadPlan(UploadRing& uploads) {
  CHECK_LE(plan_.bytes().size(), device_plan_.size);
  uploads.Upload(plan_.bytes(), device_plan_.data);
}

void AttentionRunner::Run(const AttendOp& op, Pass pass) {
  const AttendArgs args{op, device_plan_.data, partials_.data, totals_.data, pass};
  // A recording must suit every later plan. Blocks loop over the tasks, so any grid will do, and
  // one that fills the GPU does well.
  const auto launch = [&](const Kernel<AttendArgs>& kernel, int blocks) {
    stream_.Launch(kernel, dim3(stream_.recording() ? kernel.resident_blocks : blocks), args);
  };
  const Kernels& kernels = kernels_.at(op.heads.head_size);
  const PlanHeader& plan = plan_.header();
  if (plan.narrow > 0) {
    const Kernel<AttendArgs>& narrow = kernels.narrow.at(narrow_queries_);
    launch(narrow, std::max(DivideUp(plan.narrow, kNarrowWarps),
                            std::min(plan.narrow, narrow.resident_blocks)));
  }
  if (plan.wide > 0) launch(kernels.wide, plan.wide);
  if (plan.merges > 0 || stream_.recording()) launch(merge_, plan.merges);
}

}  // namespace nybble::cuda
