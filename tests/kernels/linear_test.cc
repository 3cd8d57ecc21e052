#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "tests/kernels/harness.h"

namespace nybble {
namespace {

NYBBLE_KERNEL_SUITE(LinearTest);

constexpr WeightFormat kFormats[] = {WeightFormat::kFp16, WeightFormat::kBf16, WeightFormat::kInt8,
                                     WeightFormat::kInt4};

Values Multiply(TestDevice& device, const RandomMatrix& matrix, const Values& in,
                const Values& bias = {}) {
  const Tensor input = device.NewTensor(in, matrix.spec.inputs);
  const Tensor out = device.NewTensor(input.rows, matrix.spec.outputs);
  device.backend().Run(
      LinearOp{input, device.NewMatrix(matrix), device.memory().NewCopy(bias), out});
  return device.Read(out);
}

// Values that rounding to int8 keeps: whole multiples of a step, with 127 steps in each block. The
// step differs from row to row and from block to block.
Values ExactlyRepresentable(int rows, const MatrixSpec& spec) {
  std::mt19937 random(rows);
  Values values;
  for (int row = 0; row < rows; ++row) {
    for (int input = 0; input < spec.inputs; ++input) {
      const int at = spec.group_offset + input;
      const int steps = input == 0 || at % 32 == 0 ? 127 : static_cast<int>(random() % 255) - 127;
      values.push_back(std::ldexp(steps, -6 - (row + at / 32) % 3));
    }
  }
  return values;
}

TEST_P(LinearTest, MatchesTheReferenceOnAwkwardShapes) {
  struct Shape {
    int rows, outputs, inputs, group_size, group_offset;
  };
  for (const WeightFormat format : kFormats) {
    for (const auto [rows, outputs, inputs, group_size, group_offset] :
         {Shape{1, 1, 1, 32, 0}, Shape{1, 97, 576, 64, 0}, Shape{2, 17, 97, 32, 0},
          Shape{3, 130, 96, 64, 32}, Shape{5, 16, 200, 128, 96}, Shape{7, 33, 48, 64, 48},
          Shape{33, 65, 50, 128, 20}, Shape{70, 47, 160, 64, 0}, Shape{4, 200, 2080, 128, 0}}) {
      SCOPED_TRACE(absl::StrCat(WeightFormatName(format), " ", rows, "x", outputs, "x", inputs));
      const RandomMatrix matrix({format, outputs, inputs, group_size, group_offset}, inputs);
      const Values in = ExactlyRepresentable(rows, matrix.spec);
      const Values bias = rows % 2 == 1 ? RandomValues(outputs, 3) : Values();
      // Each of `inputs` terms is near 1, and each sum is rounded to 24 bits.
      ExpectSameValues([&](TestDevice& device) { return Multiply(device, matrix, in, bias); },
                       1e-6F * (inputs + 8));
    }
  }
}

TEST_P(LinearTest, LargestCodesAndActivationsDoNotOverflow) {
  for (const WeightFormat format : {WeightFormat::kInt8, WeightFormat::kInt4}) {
    const int top = (1 << BitsPerWeight(format)) - 1;
    RandomMatrix matrix({format, 1, 64, 64}, 1);
    std::ranges::fill(matrix.codes, top);
    matrix.zeros = {0};
    matrix.halves = {FloatToFp16(1)};
    TestDevice tuned = Tuned();
    for (const float sign : {1.0F, -1.0F}) {
      EXPECT_FLOAT_EQ(Multiply(tuned, matrix, Values(64, sign * 127))[0], sign * 127 * top * 64);
    }
  }
}

TEST_P(LinearTest, AnOutlierCostsPrecisionOnlyInItsOwnBlock) {
  RandomMatrix matrix({WeightFormat::kInt4, 64, 512, 32}, 1);
  for (size_t group = 0; group < matrix.halves.size(); group += 16) matrix.halves[group] = 0;
  Values in = RandomValues(512, 2);
  in[5] = 1e4;  // In the block whose weights are zero.
  // A step is about 2.5 / 127, rounding errs by 0.29 steps, and 480 weights near 0.8 add up to a
  // deviation of 0.1. One scale for the row would err by 18.
  ExpectSameValues([&](TestDevice& device) { return Multiply(device, matrix, in); }, 0.5);
}

TEST_P(LinearTest, ZeroInputGivesTheBias) {
  const Values bias = RandomValues(20, 1);
  TestDevice tuned = Tuned();
  for (const WeightFormat format : kFormats) {
    EXPECT_EQ(Multiply(tuned, RandomMatrix({format, 20, 64, 64}, 1), Values(64), bias), bias);
  }
}

TEST_P(LinearTest, ARowDoesNotDependOnItsNeighboursOrTheThreads) {
  constexpr int kRows = 55;
  constexpr int kInputs = 300;
  constexpr int kOutputs = 70;
  const Values in = RandomValues(kRows * kInputs, 1);
  for (const WeightFormat format : kFormats) {
    const RandomMatrix matrix({format, kOutputs, kInputs, 64}, 2);
    TestDevice many = Tuned(4);
    TestDevice one = Tuned(1);
    const Values together = Multiply(many, matrix, in);
    for (int first = 0, rows = 1; first < kRows; first += rows++) {
      const auto slice = [&](const Values& all, int cols) {
        return Values(all.begin() + first * cols, all.begin() + (first + rows) * cols);
      };
      EXPECT_EQ(Multiply(one, matrix, slice(in, kInputs)), slice(together, kOutputs));
    }
  }
}

TEST_P(LinearTest, EmbeddingReadsTheSameWeightsExactly) {
  for (const WeightFormat format : kFormats) {
    const RandomMatrix tokens({format, 70, 300, 64}, 1);
    const RandomMatrix positions({WeightFormat::kFp16, 3, 300}, 2);
    for (const bool learned : {false, true}) {
      ExpectSameValues(
          [&](TestDevice& device) {
            // The slices hold ids 100 to 169, and positions 1 to 3.
            const auto history = device.memory().NewCopy<TokenId>({0, 0, 0, 0, 0,  //
                                                                   100, 169, 99, 170, 117});
            const EmbedOp op{
                .rows = device.memory().NewCopy<TokenRef>({{1, 0}, {1, 1}, {1, 2}, {1, 3}, {1, 4}}),
                .history = {history.data, 5},
                .tokens = {device.NewMatrix(tokens), 100},
                .positions = {learned ? device.NewMatrix(positions) : nullptr, 1},
                .out = device.NewTensor(5, 300)};
            device.backend().Run(op);
            return device.Read(op.out);
          },
          0);
    }
  }
}

}  // namespace
}  // namespace nybble
