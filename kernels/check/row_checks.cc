// The checks of the kernels that work on each row by itself.
#include <algorithm>
#include <set>
#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"
#include "kernels/check/kernel_checks.h"

namespace nybble::kernel_checks {
namespace {

constexpr int kRows = 5;

Values Joined(Values first, const Values& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// A plain norm; one with every option, on column slices; one that only updates the residual; and
// one that starts it from zero.
Values Norm(Workbench& device, NormKind kind, int cols) {
  NormOp op{.residual = device.NewTensor(RandomValues(kRows * cols, 1), cols),
            .addend = device.NewTensor(RandomValues(kRows * cols, 2), cols),
            .kind = kind,
            .epsilon = 0.01,
            .weight = device.memory().NewCopy(RandomValues(cols, 3)),
            .bias = device.memory().NewCopy(RandomValues(kind == NormKind::kLayer ? cols : 0, 4)),
            .out = device.NewLinearInput(kRows, cols)};
  device.Run(op);
  Values results = Joined(device.Read(op.out), device.Read(op.residual));

  const int wide_cols = kTensorAlignment + cols;
  const Tensor wide = device.NewTensor(RandomValues(kRows * wide_cols, 5), wide_cols);
  op.residual = wide.Cols(kTensorAlignment, cols);
  op.addend_weight = device.memory().NewCopy(RandomValues(cols, 6));
  op.addend_epsilon = 0.5;
  op.addend_scale = 0.25;
  op.residual_scale = device.memory().NewCopy<float>({1.5});
  device.Run(op);
  results = Joined(std::move(results), device.Read(std::exchange(op.out, Tensor())));
  device.Run(op);
  results = Joined(std::move(results), device.Read(wide));
  op.residual = device.NewTensor(kRows, cols);
  op.starts_from_zero = true;
  device.Run(op);
  return Joined(std::move(results), device.Read(op.residual));
}

// Of queries and keys; of values too; and of queries alone.
Values HeadNorm(Workbench& device, const Heads& heads) {
  HeadNormOp op{{heads.queries(), heads.kv(), heads.size},
                device.NewTensor(RandomValues(kRows * heads.qkv_cols(), 1), heads.qkv_cols()),
                0.01,
                device.memory().NewCopy(RandomValues(heads.size, 2)),
                device.memory().NewCopy(RandomValues(heads.size, 3))};
  device.Run(op);
  Values results = device.Read(op.qkv);
  op.norms_values = true;
  device.Run(op);
  op.queries_only = true;
  device.Run(op);
  return Joined(std::move(results), device.Read(op.qkv));
}

// Plain, with a multiplier, and gated. The last gated row is beyond fp16's range, and is compared
// at a size near 1.
Values Activate(Workbench& device, Activation activation, int cols) {
  constexpr float kHuge = 0x1p20F;
  Values in = RandomValues(kRows * 2 * cols, 1);
  for (float& value : std::span(in).last(cols)) value *= kHuge;
  const ActivateOp gated{device.NewTensor(in, 2 * cols), activation,
                         device.NewLinearInput(kRows, cols)};
  const ActivateOp plain{gated.in.Cols(0, cols), activation, device.NewLinearInput(kRows, cols)};
  device.Run(gated);
  device.Run(plain);
  const ActivateOp multiplied{plain.in, activation, device.NewLinearInput(kRows, cols),
                              device.NewTensor(RandomValues(kRows * cols, 2), cols)};
  device.Run(multiplied);
  Values out =
      Joined(Joined(device.Read(plain.out), device.Read(multiplied.out)), device.Read(gated.out));
  for (float& value : std::span(out).last(cols)) value /= kHuge;
  return out;
}

// Many gates and multipliers are beyond the limit.
Values ActivateClamped(Workbench& device, int cols) {
  const ActivateOp op{device.NewTensor(RandomValues(kRows * 2 * cols, 1, 6), 2 * cols),
                      Activation::kClampedSilu, device.NewLinearInput(kRows, cols)};
  device.Run(op);
  return device.Read(op.out);
}

// In place on a linear's input, as after attention; in place by one column, as for a shared expert;
// and into a linear's input, as after a short convolution.
Values Gate(Workbench& device, int cols) {
  const Tensor gates = device.NewTensor(RandomValues(kRows * cols, 1), cols);
  const Tensor input = device.NewLinearInput(ExactlyRepresentable(kRows, {.inputs = cols}), cols);
  const Tensor floats = device.NewTensor(RandomValues(kRows * cols, 2), cols);
  const Tensor out = device.NewLinearInput(kRows, cols);
  device.Run(GateOp{input, gates, GateOp::Function::kSigmoid, input});
  device.Run(GateOp{floats, gates.Cols(1, 1), GateOp::Function::kSigmoid, floats});
  device.Run(GateOp{floats, gates, GateOp::Function::kIdentity, out});
  return Joined(Joined(device.Read(input), device.Read(floats)), device.Read(out));
}

Values GateWithNorm(Workbench& device, const DeltaHeads& heads) {
  const int cols = heads.value_heads * heads.value_size;
  const GateOp op{.values = device.NewTensor(RandomValues(kRows * cols, 1), cols),
                  .gates = device.NewTensor(RandomValues(kRows * cols, 2), cols),
                  .function = GateOp::Function::kSilu,
                  .out = device.NewLinearInput(kRows, cols),
                  .norm_weight = device.memory().NewCopy(RandomValues(heads.value_size, 3)),
                  .epsilon = 0.01};
  device.Run(op);
  return device.Read(op.out);
}

// With divisors, and then for a bank of two members, of which the second has the reverse order.
Values Gather(Workbench& device, int cols) {
  std::vector<int32_t> columns;
  Values divisors;
  for (int col = 0; col < cols; ++col) {
    columns.push_back(col % 29 == 3 ? kPadding : col * 7 % cols);
    divisors.push_back(0.5F + static_cast<float>(col % 5));
  }
  const GatherOp op{device.NewLinearInput(ExactlyRepresentable(kRows, {.inputs = cols}), cols),
                    device.memory().NewCopy(columns), device.memory().NewCopy(divisors),
                    device.NewLinearInput(kRows, cols)};
  device.Run(op);

  const std::vector<int32_t> reversed(columns.rbegin(), columns.rend());
  columns.insert(columns.end(), reversed.begin(), reversed.end());
  const GatherOp for_bank{.in = op.in.FirstRows(2),
                          .columns = device.memory().NewCopy(columns),
                          .out = device.NewLinearInput(Values(4 * cols, 1), cols),
                          .members = device.memory().NewCopy<int32_t>({1, kNoMember, 0, 1})};
  device.Run(for_bank);
  return Joined(device.Read(op.out), device.Read(for_bank.out));
}

Values Add(Workbench& device, int cols) {
  const AddOp op{device.NewTensor(RandomValues(kRows * cols, 1), cols),
                 device.NewTensor(RandomValues(kRows * cols, 2), cols)};
  device.Run(op);
  return device.Read(op.sum);
}

Values Cap(Workbench& device, int cols) {
  const CapOp op{device.NewTensor(RandomValues(2 * cols, 1, 50), cols), 0.5, 30};
  device.Run(op);
  return device.Read(op.values);
}

Values Rotations(Workbench& device, int rotary) {
  const RotationsOp op{device.memory().NewCopy<TokenRef>({{0, 0}, {3, 77}, {1, 300'000}}),
                       device.memory().NewCopy(RandomValues(rotary / 2, 1)),
                       device.NewTensor(3, rotary), 1.25};
  device.Run(op);
  return device.Read(op.out);
}

// Of the residual, and of a linear's input with its scales.
Values SelectRows(Workbench& device, int cols) {
  const Values in = ExactlyRepresentable(kRows, {.inputs = cols});
  const auto scored = device.memory().NewCopy<ScoredRow>({{.row = 4}, {.row = 0}});
  const SelectRowsOp floats{scored, device.NewTensor(in, cols), device.NewTensor(2, cols)};
  const SelectRowsOp inputs{scored, device.NewLinearInput(in, cols),
                            device.NewLinearInput(2, cols)};
  device.Run(floats);
  device.Run(inputs);
  return Joined(device.Read(floats.out), device.Read(inputs.out));
}

Values Append(Workbench& device) {
  const DeviceSpan<TokenId> history = device.memory().NewSpan<TokenId>(6);
  device.Run(AppendOp{device.memory().NewCopy<ScoredRow>({{0, {0, 0}, 0}, {1, {1, 1}, 1}}),
                      device.memory().NewCopy<TokenId>({7, 8}),
                      {history.data, 3}});
  const std::vector<TokenId> ids = device.Read(history);
  return {ids.begin(), ids.end()};
}

}  // namespace

void AddRowChecks(const Workload& workload, std::vector<KernelCheck>& checks) {
  const auto add = [&checks](Subject subject, auto compute, auto... arguments) {
    checks.push_back({std::move(subject), [=](Trial& trial) {
                        trial.CompareOnBoth(
                            [&](Workbench& device) { return compute(device, arguments...); },
                            {1e-4, 1e-5 + 2 * trial.Rounding()});
                      }});
  };
  for (const NormKind kind : workload.norms) {
    const char* other = kind == NormKind::kLayer ? "layer" : "none";
    add({"norm", kind == NormKind::kRms ? "rms" : other}, Norm, kind, workload.hidden_size);
  }
  for (const Activation activation : workload.activations) {
    if (activation == Activation::kClampedSilu) {
      add({"activation", "clamped-silu"}, ActivateClamped, workload.mlp_size);
      continue;
    }
    const char* gelu = activation == Activation::kGelu ? "gelu" : "gelu-tanh";
    add({"activation", activation == Activation::kSilu ? "silu" : gelu}, Activate, activation,
        workload.mlp_size);
  }
  std::set<int> head_sizes;
  std::set<int> rotaries = {0};
  for (const AttentionShape& attention : workload.attentions) {
    if (workload.head_norms && head_sizes.insert(attention.heads.size).second) {
      add({"head norm", "", absl::StrCat("heads of ", attention.heads.size)}, HeadNorm,
          attention.heads);
    }
    if (rotaries.insert(attention.rotary).second) {
      add({"rotations", "", absl::StrCat(attention.rotary, " channels")}, Rotations,
          attention.rotary);
    }
  }
  if (workload.gates) add({"activation", "gate"}, Gate, workload.hidden_size);
  for (const RecurrenceShape& shape : workload.recurrences) {
    if (const auto* heads = std::get_if<DeltaHeads>(&shape)) {
      add({"activation", "gate", absl::StrCat("normed heads of ", heads->value_size)}, GateWithNorm,
          *heads);
    }
  }
  // Every shard caps its own logits, while only the one that samples has a vocabulary in its
  // limits.
  constexpr int kCappedLogits = 50'257;
  if (workload.caps) add({"logit cap"}, Cap, kCappedLogits);
  if (workload.gathered_inputs > 0) add({"gather"}, Gather, workload.gathered_inputs);
  if (workload.adds) add({"add"}, Add, workload.hidden_size);
  add({"row selection"}, SelectRows, workload.hidden_size);
  add({"history"}, Append);
}

}  // namespace nybble::kernel_checks
