#include "kernels/cpu/linear_work.h"

#include <algorithm>
#include <vector>

#include "common/base/rounding.h"

namespace nybble::cpu {

LinearWork::LinearWork(const LinearOp& op)
    : op_{.in = op.in, .matrix = op.matrix, .bias = op.bias, .out = op.out} {}

LinearWork::LinearWork(const BankLinearOp& op)
    : op_(op), starts_(Groups(op.choices).starts), order_(Groups(op.choices).order) {}

Tensor LinearWork::InputsByPlace(const Context& context) const {
  if (!is_bank()) return op_.in;
  const Tensor copy{context.scratch, FloatType::kFp32, place_count(), inputs(),
                    RoundUp<size_t>(inputs(), kTensorAlignment)};
  context.ForEachRow(copy.rows, copy.cols, [&](int place) {
    std::copy_n(Input(place), copy.cols, copy.FloatRow(place));
  });
  return copy;
}

std::span<const Panel> LinearWork::CutPanels(int most_rows, const Context& context) const {
  std::vector<Panel>& panels = *context.panels;
  panels.clear();
  if (!is_bank()) {
    for (int first = 0; first < op_.in.rows; first += most_rows) {
      panels.push_back({0, first, std::min(most_rows, op_.in.rows - first)});
    }
    return panels;
  }
  // A member's panels are of about equal height, because a short one pays for a whole unpacking.
  for (int member = 0; member < op_.choices.member_count; ++member) {
    const int end = starts_[member + 1];
    for (int first = starts_[member]; first < end; first += panels.back().rows) {
      const int even = RoundUp(DivideUp(end - first, DivideUp(end - first, most_rows)), 2);
      panels.push_back({member, first, std::min(even, end - first)});
    }
  }
  return panels;
}

void LinearWork::ForEachTile(std::span<const Panel> panels, const Tiles& tiles,
                             const Context& context,
                             absl::FunctionRef<void(const Panel& panel, int tile)> body) const {
  constexpr size_t kTaskBytes = 32 << 10;
  const auto tiles_per_task = static_cast<int>(DivideUp(kTaskBytes, tiles.bytes));
  const int tasks_per_panel = DivideUp(tiles.count, tiles_per_task);
  // Which members the next step will choose is not known, so there is nothing to fetch ahead.
  context.read_ahead->Begin(
      {static_cast<const std::byte*>(tiles.weights), is_bank() ? 0 : tiles.count * tiles.bytes});
  const int tasks = static_cast<int>(panels.size()) * tasks_per_panel;
  context.pool.ParallelFor(tasks, [&](int task, int /*thread*/) {
    const int first_tile = task % tasks_per_panel * tiles_per_task;
    const int end_tile = std::min(first_tile + tiles_per_task, tiles.count);
    for (int tile = first_tile; tile < end_tile; ++tile) body(panels[task / tasks_per_panel], tile);
  });
}

size_t BankInputScratchBytes(const WorkLimits& limits) {
  return sizeof(float) * limits.choices * RoundUp(limits.bank_inputs, kTensorAlignment);
}

}  // namespace nybble::cpu
