// The CPU implementation of each operation but the linears, which are in linear_work.h.
//
// A row's result never depends on the other rows or on the thread count: kernels may tile and split
// their work as they like, but each output is one fixed sequence of operations.
#ifndef NYBBLE_KERNELS_CPU_KERNELS_H_
#define NYBBLE_KERNELS_CPU_KERNELS_H_

#include <algorithm>
#include <cstddef>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/base/rounding.h"
#include "common/base/thread_pool.h"
#include "kernels/backend/backend.h"
#include "kernels/cpu/read_ahead.h"
#include "kernels/ops/op.h"

namespace nybble::cpu {

// Rows of a linear that pass by one member's weights together, and meanwhile stay in the caches.
struct Panel {
  int member = 0;
  int first = 0;  // A place, as in LinearWork.
  int rows = 0;
};

struct Context {
  ThreadPool& pool;
  // Aligned, and as large as the largest *ScratchBytes below. Nothing survives between operations.
  std::byte* scratch;
  WorkLimits limits;
  // These two are null where the linears run on a GPU.
  ReadAhead* read_ahead = nullptr;
  std::vector<Panel>* panels = nullptr;  // Has room for those of any linear.

  // Calls `body` for each row, on several threads only if the rows are worth waking them for.
  void ForEachRow(int rows, int values_per_row, absl::FunctionRef<void(int row)> body) const {
    const int rows_per_task = DivideUp(4096, std::max(values_per_row, 1));
    pool.ParallelFor(DivideUp(rows, rows_per_task), [&](int task, int /*thread*/) {
      const int end = std::min((task + 1) * rows_per_task, rows);
      for (int row = task * rows_per_task; row < end; ++row) body(row);
    });
  }
};

void Embed(const EmbedOp& op, const Context& context);
size_t EmbedScratchBytes(const WorkLimits& limits, int threads);

void Norm(const NormOp& op, const Context& context);
void HeadNorm(const HeadNormOp& op, const Context& context);
void Activate(const ActivateOp& op, const Context& context);
void Add(const AddOp& op, const Context& context);
void Cap(const CapOp& op, const Context& context);
void Rotations(const RotationsOp& op, const Context& context);
void WriteKv(const WriteKvOp& op, const Context& context);

void Gather(const GatherOp& op, const Context& context);

void Group(const GroupOp& op);
void Route(const RouteOp& op, const Context& context);
void Combine(const CombineOp& op, const Context& context);

void Gate(const GateOp& op, const Context& context);
void Convolve(const ConvolveOp& op, const Context& context);
void DeltaRule(const DeltaRuleOp& op, const Context& context);

void Attend(const AttendOp& op, const Context& context);
// For a GPU: reads only the host tier, and writes `op.out` as [rows][query_heads][PartialFloats].
void AttendHostPages(const AttendOp& op, const Context& context);
size_t AttendScratchBytes(const WorkLimits& limits);

void Sample(const SampleOp& op, const Context& context);
size_t SampleScratchBytes(const WorkLimits& limits, int threads);

}  // namespace nybble::cpu

#endif  // NYBBLE_KERNELS_CPU_KERNELS_H_
