#include <cmath>

#include "tests/kernels/harness.h"

namespace nybble {
namespace {

using kernel_checks::RandomValues;
using kernel_checks::Values;
using enum GateOp::Function;

NYBBLE_KERNEL_SUITE(GateTest);

constexpr int kRows = 4;

enum class Form { kFloats, kFloatsInPlace, kToLinearInput, kLinearInputInPlace, kFromLinearInput };

// The gates are a column slice that is not aligned.
Values Gated(TestDevice& device, Form form, GateOp::Function function, int cols, int gate_cols,
             int head_size = 0) {
  const Values values = kernel_checks::ExactlyRepresentable(kRows, {.inputs = cols});
  const bool from_input = form == Form::kLinearInputInPlace || form == Form::kFromLinearInput;
  const Tensor wide = device.NewTensor(RandomValues(kRows * (3 + gate_cols), 1, 3), 3 + gate_cols);
  GateOp op{
      .values = from_input ? device.NewLinearInput(values, cols) : device.NewTensor(values, cols),
      .gates = wide.Cols(3, gate_cols),
      .function = function,
      .norm_weight = device.memory().NewCopy(RandomValues(head_size, 2)),
      .epsilon = 0.01};
  op.out = op.values;
  if (form == Form::kToLinearInput) op.out = device.NewLinearInput(kRows, cols);
  if (form == Form::kFloats || form == Form::kFromLinearInput) {
    op.out = device.NewTensor(kRows, cols);
  }
  device.Run(op);
  return device.Read(op.out);
}

constexpr Form kForms[] = {Form::kFloats, Form::kFloatsInPlace, Form::kToLinearInput,
                           Form::kLinearInputInPlace, Form::kFromLinearInput};

TEST_P(GateTest, MatchesTheReference) {
  TestDevice reference = Reference();
  TestDevice tuned = Tuned();
  for (const Form form : kForms) {
    for (const GateOp::Function function : {kIdentity, kSigmoid, kSilu}) {
      for (const int cols : {2, 97, 543}) {
        for (const int gate_cols : {1, cols}) {
          ExpectNear(Gated(tuned, form, function, cols, gate_cols),
                     Gated(reference, form, function, cols, gate_cols), 1e-5, 1e-6F + Rounding());
        }
      }
    }
  }
}

TEST_P(GateTest, NormsEachHeadFirst) {
  TestDevice reference = Reference();
  TestDevice tuned = Tuned();
  for (const Form form : kForms) {
    for (const auto& [heads, size] : {std::pair{1, 32}, {19, 32}, {3, 160}}) {
      const int cols = heads * size;
      ExpectNear(Gated(tuned, form, kSilu, cols, cols, size),
                 Gated(reference, form, kSilu, cols, cols, size), 1e-5, 2e-6F + Rounding());
    }
  }
}

// sigmoid(ln 3) is 3/4. With an epsilon of 7, a head of 3s has a root mean square of 4.
TEST_P(GateTest, ByHand) {
  const float ln3 = std::log(3.0F);
  TestDevice reference = Reference();
  TestDevice tuned = Tuned();
  for (TestDevice* device : {&reference, &tuned}) {
    const auto gated = [&](GateOp::Function function) {
      const GateOp op{device->NewTensor({4, 4, 4, 4}, 4), device->NewTensor({0, ln3, -200, 200}, 4),
                      function, device->NewTensor(1, 4)};
      device->Run(op);
      return device->Read(op.out);
    };
    ExpectNear(gated(kIdentity), {0, 4 * ln3, -800, 800}, 0);
    ExpectNear(gated(kSigmoid), {2, 3, 0, 4}, 2e-6);
    ExpectNear(gated(kSilu), {0, 3 * ln3, 0, 800}, 2e-6, 1e-6);

    Values heads(32, 3);
    heads.resize(64, 0);
    const GateOp op{
        device->NewTensor(heads, 64), device->NewTensor(Values{-2}, 1),         kIdentity,
        device->NewTensor(1, 64),     device->memory().NewCopy(Values(32, 10)), 7};
    device->Run(op);
    Values expected(32, -15);
    expected.resize(64, 0);
    ExpectNear(device->Read(op.out), expected, 0, 1e-6);
  }
}

// Such a row needs a new scale, which must not be applied to values that it has already replaced.
TEST_P(GateTest, RowsBeyondTheRangeOfFp16KeepTheirPrecisionInPlace) {
  constexpr int kCols = 300;
  const Values values = kernel_checks::ExactlyRepresentable(3, {.inputs = kCols});
  const Values gates = {0x1p30F, 0x1p-30F, 1};
  Values expected = values;
  for (size_t i = 0; i < expected.size(); ++i) expected[i] *= gates[i / kCols];

  TestDevice tuned = Tuned();
  const Tensor rows = tuned.NewLinearInput(values, kCols);
  tuned.Run(GateOp{rows, tuned.NewTensor(gates, 1), kIdentity, rows});
  EXPECT_EQ(tuned.Read(rows), expected);
}

}  // namespace
}  // namespace nybble
