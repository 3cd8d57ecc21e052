#include "tests/kernels/harness.h"

namespace nybble {
namespace {

NYBBLE_KERNEL_SUITE(RowOpsTest);

constexpr int kWidths[] = {2, 17, 64, 97, 1543};

Values Joined(Values first, const Values& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

TEST_P(RowOpsTest, Norm) {
  for (const int cols : kWidths) {
    for (const NormKind kind : {NormKind::kRms, NormKind::kLayer}) {
      for (const bool adds : {false, true}) {
        Values residual = RandomValues(9 * cols, cols);
        for (float& value : residual) value += 2;
        ExpectSameValues(
            [&](TestDevice& device) {
              const NormOp op{
                  .residual = device.NewTensor(residual, cols),
                  .addend = adds ? device.NewTensor(RandomValues(9 * cols, 1), cols) : Tensor(),
                  .kind = kind,
                  .epsilon = 0.01,
                  .weight = device.memory().NewCopy(RandomValues(cols, 2)),
                  .bias =
                      device.memory().NewCopy(RandomValues(kind == NormKind::kLayer ? cols : 0, 3)),
                  .out = device.NewTensor(9, cols)};
              device.backend().Run(op);
              return Joined(device.Read(op.out), device.Read(op.residual));
            },
            1e-5);
      }
    }
  }
}

TEST_P(RowOpsTest, Activate) {
  for (const int cols : kWidths) {
    for (const Activation activation : {Activation::kSilu, Activation::kGeluTanh}) {
      for (const int in_cols : {cols, 2 * cols}) {
        Values in = RandomValues(5 * in_cols, cols, 2);
        in[0] = -1000;
        ExpectSameValues(
            [&](TestDevice& device) {
              const ActivateOp op{device.NewTensor(in, in_cols), activation,
                                  device.NewTensor(5, cols)};
              device.backend().Run(op);
              return device.Read(op.out);
            },
            1e-5);
      }
    }
  }
}

TEST_P(RowOpsTest, ActivationsPassLargeValuesThrough) {
  TestDevice tuned = Tuned();
  for (const Activation activation : {Activation::kSilu, Activation::kGeluTanh}) {
    const ActivateOp op{tuned.NewTensor({100, 1e5, 1e20}, 3), activation, tuned.NewTensor(1, 3)};
    tuned.backend().Run(op);
    EXPECT_EQ(tuned.Read(op.out), Values({100, 1e5, 1e20}));
  }
}

TEST_P(RowOpsTest, Rotations) {
  ExpectSameValues(
      [](TestDevice& device) {
        const RotationsOp op{device.memory().NewCopy<TokenRef>({{0, 0}, {3, 77}, {1, 300000}}),
                             device.memory().NewCopy<float>({1, 0.3, 1e-5}),
                             device.NewTensor(3, 6)};
        device.backend().Run(op);
        return device.Read(op.out);
      },
      1e-6);
}

TEST_P(RowOpsTest, SelectRows) {
  TestDevice tuned = Tuned();
  const SelectRowsOp op{tuned.memory().NewCopy<ScoredRow>({{.row = 2}, {.row = 0}}),
                        tuned.NewTensor({1, 2, 3, 4, 5, 6}, 2), tuned.NewTensor(2, 2)};
  tuned.backend().Run(op);
  EXPECT_EQ(tuned.Read(op.out), Values({5, 6, 1, 2}));
}

TEST_P(RowOpsTest, AppendWritesOnlySampledTokens) {
  TestDevice tuned = Tuned();
  const DeviceSpan<TokenId> history = tuned.memory().NewSpan<TokenId>(6);
  tuned.backend().Run(AppendOp{tuned.memory().NewCopy<ScoredRow>({{0, {0, 0}, 0}, {1, {1, 1}, 1}}),
                               tuned.memory().NewCopy<TokenId>({7, 8}),
                               {history.data, 3}});
  EXPECT_EQ(tuned.Read(history), std::vector<TokenId>({0, 0, 0, 0, 0, 8}));
}

}  // namespace
}  // namespace nybble
