#include "shard/blocks/linear_runner.h"

namespace nybble::blocks {

void LinearRunner::Allocate(const load::ModelWeights& weights, const WorkLimits& limits,
                            Allocations& memory) {
  if (const int cols = weights.WidestGather(); cols > 0) {
    gathered_ = memory.NewLinearInput(limits.rows, cols);
  }
  if (const int cols = load::WidestGather(weights.banks); cols > 0) {
    gathered_choices_ = memory.NewLinearInput(limits.choices, cols);
  }
}

// Calls visit(matrix, op) from left to right, so that each product overwrites the padding that the
// one before it wrote.
template <typename Visit>
void LinearRunner::ForEachProduct(const load::LinearWeights& linear, const Tensor& in,
                                  const Tensor& out, Visit visit) const {
  for (int first = 0; const load::MatrixWeights& weights : linear.matrices) {
    const MatrixSpec& spec = weights.spec;
    const DeviceSpan<const float> bias = linear.bias.values;
    visit(weights,
          LinearOp{weights.gathers() ? gathered_.FirstRows(in.rows).Cols(0, spec.inputs) : in,
                   weights.matrix.get(), bias.size == 0 ? bias : bias.Subspan(first, spec.outputs),
                   out.Cols(first, spec.outputs), linear.is_router});
    first += spec.outputs;
  }
}

Tensor LinearRunner::Run(const load::LinearWeights& linear, const Tensor& in, const Tensor& out,
                         Backend& backend) const {
  if (observer_) observer_(linear, in);
  ForEachProduct(linear, in, out, [&](const load::MatrixWeights& weights, const LinearOp& op) {
    if (weights.gathers()) {
      backend.Run(GatherOp{in, weights.loaded_gather, linear.input_divisors.values, op.in});
    }
    backend.Run(op);
  });
  return out;
}

Tensor LinearRunner::RunBank(const load::LinearWeights& bank, const Tensor& in,
                             const Choices& choices, const Tensor& out, Backend& backend) const {
  if (bank_observer_) bank_observer_(bank, in, choices);
  for (int first = 0; const load::MatrixWeights& weights : bank.matrices) {
    const MatrixSpec& spec = weights.spec;
    BankLinearOp op{in, choices, weights.matrix.get(), bank.bias.values,
                    out.Cols(first, spec.outputs)};
    if (op.bias.size > 0) {
      const size_t members = spec.members;
      op.bias = op.bias.Subspan(members * first, members * spec.outputs);
    }
    if (weights.gathers()) {
      op.in = gathered_choices_.FirstRows(choices.count()).Cols(0, spec.inputs);
      backend.Run(GatherOp{
          .in = in, .columns = weights.loaded_gather, .out = op.in, .members = choices.members});
    }
    backend.Run(op);
    first += spec.outputs;
  }
  return out;
}

void LinearRunner::Calibrate(const load::LinearWeights& linear, const Tensor& in, const Tensor& out,
                             Backend& backend) const {
  ForEachProduct(linear, in, out, [&](const load::MatrixWeights& /*weights*/, const LinearOp& op) {
    backend.Calibrate(op);
  });
}

}  // namespace nybble::blocks
