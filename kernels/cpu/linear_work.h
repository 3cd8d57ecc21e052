// What the kernels of every weight format know of a linear: which rows meet which weights, and how
// threads divide that work. A plain linear is a bank with one member, which all rows have chosen.

#ifndef NYBBLE_KERNELS_CPU_LINEAR_WORK_H_
#define NYBBLE_KERNELS_CPU_LINEAR_WORK_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/functional/function_ref.h"
#include "kernels/cpu/kernels.h"
#include "kernels/ops/banks.h"
#include "kernels/ops/linear.h"

namespace nybble::cpu {

// The CPU's layout of Choices::groups. A choice's place is its index in `order`.
struct Groups {
  explicit Groups(const Choices& choices)
      : starts(choices.groups.data), order(starts + choices.member_count + 2) {}

  int32_t* starts;  // Member m has the places [starts[m], starts[m + 1]).
  int32_t* order;   // The choices by member, and in their own order within each.
};

class LinearWork {
 public:
  explicit LinearWork(const LinearOp& op);
  explicit LinearWork(const BankLinearOp& op);

  const Matrix& matrix() const { return *op_.matrix; }
  int inputs() const { return op_.in.cols; }
  int outputs() const { return op_.out.cols; }
  bool accumulates() const { return op_.accumulates; }
  int place_count() const { return is_bank() ? starts_[op_.choices.member_count] : op_.in.rows; }

  const float* Input(int place) const {
    return op_.in.FloatRow(is_bank() ? op_.InputOf(order_[place]) : place);
  }
  float* Output(int place) const { return op_.out.FloatRow(is_bank() ? order_[place] : place); }
  // [outputs], or null.
  const float* Bias(size_t member) const {
    return op_.bias.data == nullptr ? nullptr : op_.bias.data + member * outputs();
  }

  // The inputs with a row for each place. A bank's are copied to the scratch memory.
  Tensor InputsByPlace(const Context& context) const;

  // Divides the places into panels of at most `most_rows`, in order. The result lasts until the
  // next operation.
  std::span<const Panel> CutPanels(int most_rows, const Context& context) const;

  struct Tiles {
    int count = 0;  // Of one member.
    size_t bytes = 0;
    const void* weights = nullptr;  // The tiles, in order.
  };

  // Calls `body` for each panel and each tile of its member's outputs. With one row, that is one
  // pass over each chosen member, which the threads share evenly whatever the number of members.
  void ForEachTile(std::span<const Panel> panels, const Tiles& tiles, const Context& context,
                   absl::FunctionRef<void(const Panel& panel, int tile)> body) const;

 private:
  bool is_bank() const { return order_ != nullptr; }

  BankLinearOp op_;
  const int32_t* starts_ = nullptr;  // These two are as in Groups.
  const int32_t* order_ = nullptr;
};

// For InputsByPlace.
size_t BankInputScratchBytes(const WorkLimits& limits);

void Fp8Linear(const LinearWork& work, const Context& context);
void HalfLinear(const LinearWork& work, const Context& context);
int HalfTileOutputs();  // For the instruction set chosen at run time.

void IntegerLinear(const LinearWork& work, const Context& context);
size_t IntegerLinearScratchBytes(const WorkLimits& limits);

}  // namespace nybble::cpu

#endif  // NYBBLE_KERNELS_CPU_LINEAR_WORK_H_
