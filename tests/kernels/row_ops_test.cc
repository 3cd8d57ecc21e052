#include <algorithm>
#include <cmath>

#include "tests/kernels/harness.h"

namespace nybble {
namespace {

NYBBLE_KERNEL_SUITE(RowOpsTest);

constexpr int kWidths[] = {2, 17, 64, 97, 1543};

kernel_checks::Values Joined(kernel_checks::Values first, const kernel_checks::Values& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

TEST_P(RowOpsTest, Norm) {
  for (const int cols : kWidths) {
    for (const NormKind kind : {NormKind::kRms, NormKind::kLayer}) {
      for (const bool adds : {false, true}) {
        kernel_checks::Values residual = kernel_checks::RandomValues(9 * cols, cols);
        for (float& value : residual) value += 2;
        ExpectSameValues(
            [&](TestDevice& device) {
              const NormOp op{
                  .residual = device.NewTensor(residual, cols),
                  .addend = adds ? device.NewTensor(kernel_checks::RandomValues(9 * cols, 1), cols)
                                 : Tensor(),
                  .kind = kind,
                  .epsilon = 0.01,
                  .weight = device.memory().NewCopy(kernel_checks::RandomValues(cols, 2)),
                  .bias = device.memory().NewCopy(
                      kernel_checks::RandomValues(kind == NormKind::kLayer ? cols : 0, 3)),
                  .out = device.NewLinearInput(9, cols)};
              device.backend().Run(op);
              return Joined(device.Read(op.out), device.Read(op.residual));
            },
            1e-5, Rounding());
      }
    }
  }
}

// Each bit of `options` turns one on. The tensors are the middle columns of wider ones.
TEST_P(RowOpsTest, NormWithEachOptionOnColumnSlices) {
  TestDevice reference = Reference();
  TestDevice tuned = Tuned();
  for (const int cols : {64, 1543}) {
    for (int options = 0; options < 64; ++options) {
      const auto run = [&](TestDevice& device) {
        const int after = RoundUp(32 + cols, 32);
        const auto wide = [&](int seed) {
          return device.NewTensor(kernel_checks::RandomValues(2 * (after + 32), seed), after + 32);
        };
        const Tensor residual = wide(1);
        const Tensor addend = wide(2);
        NormOp op{.residual = residual.Cols(32, cols),
                  .epsilon = 0.01,
                  .weight = device.memory().NewCopy(kernel_checks::RandomValues(cols, 3)),
                  .addend_epsilon = 0.5};
        if (options & 1) op.addend = addend.Cols(32, cols);
        if (options & 2)
          op.addend_weight = device.memory().NewCopy(kernel_checks::RandomValues(cols, 4));
        if (options & 4) op.addend_scale = 0.22;
        if (options & 8) op.residual_scale = device.memory().NewCopy<float>({0.7});
        if (options & 16) op.kind = NormKind::kNone;
        if (options & 32) op.out = device.NewLinearInput(2, cols);
        device.Run(op);
        kernel_checks::Values results = Joined(device.Read(addend), device.Read(residual));
        // The slice's padding may be overwritten.
        for (int row = 2; row < 4; ++row) {
          std::fill_n(&results[row * (after + 32) + 32 + cols], after - 32 - cols, 0.0F);
        }
        return options & 32 ? Joined(results, device.Read(op.out)) : results;
      };
      SCOPED_TRACE(options);
      ExpectNear(run(tuned), run(reference), 1e-5, Rounding());
    }
  }
}

TEST_P(RowOpsTest, NormOfASandwichByHand) {
  TestDevice tuned = Tuned();
  // The addend's mean square is 25, and with the epsilon 100.
  const NormOp op{.residual = tuned.NewTensor({1, 2}, 2),
                  .addend = tuned.NewTensor({1, -7}, 2),
                  .kind = NormKind::kNone,
                  .out = tuned.NewLinearInput(1, 2),
                  .addend_weight = tuned.memory().NewCopy<float>({10, 20}),
                  .addend_epsilon = 75,
                  .addend_scale = 0.5,
                  .residual_scale = tuned.memory().NewCopy<float>({2})};
  tuned.Run(op);
  ExpectNear(Joined(tuned.Read(op.residual), tuned.Read(op.out)), {3, -10, 3, -10}, 1e-5);
}

// What the residual held is NaN.
TEST_P(RowOpsTest, NormFromZeroByHand) {
  TestDevice tuned = Tuned();
  TestDevice reference = Reference();
  for (TestDevice* device : {&tuned, &reference}) {
    const NormOp op{.residual = device->NewTensor(1, 2),
                    .addend = device->NewTensor({1, -7}, 2),
                    .weight = device->memory().NewCopy<float>({10, 20}),
                    .out = device->NewLinearInput(1, 2),
                    .starts_from_zero = true};
    device->Run(op);
    ExpectNear(Joined(device->Read(op.residual), device->Read(op.out)), {1, -7, 2, -28}, 1e-5);
  }
}

// Gemma's residual stream has such channels, and its per-layer gate reads the stream without a
// norm.
TEST_P(RowOpsTest, AResidualBeyondFp16PassesThroughALinearAndANorm) {
  constexpr int kCols = 128;
  constexpr int kRows = 2;
  kernel_checks::Values residual(kRows * kCols, 1);
  residual[5] = 819'200;
  residual[kCols + 9] = -819'200;
  const kernel_checks::RandomMatrix weights({WeightFormat::kFp16, kCols, kCols}, 1);
  for (const FastPath without : {FastPath::kFusedLinears, FastPath::kLibraryLinears}) {
    ExpectSameValues(
        [&](TestDevice& device) {
          device.backend().SetFastPaths(device.backend().fast_paths().Without({without}));
          const NormOp copy{.residual = device.NewTensor(residual, kCols),
                            .kind = NormKind::kNone,
                            .out = device.NewLinearInput(kRows, kCols)};
          const LinearOp linear{.in = copy.out,
                                .matrix = device.NewMatrix(weights),
                                .out = device.NewTensor(kRows, kCols)};
          const NormOp norm{.residual = copy.residual,
                            .addend = linear.out,
                            .weight = device.memory().NewCopy(kernel_checks::Values(kCols, 1e6)),
                            .out = device.NewLinearInput(kRows, kCols)};
          for (const Op& op : {Op(copy), Op(linear), Op(norm)}) device.Run(op);
          return Joined(device.Read(copy.out),
                        Joined(device.Read(norm.residual), device.Read(norm.out)));
        },
        0.5, 1e-5F + Rounding());
  }
}

TEST_P(RowOpsTest, CapScalesAndBoundsLogits) {
  for (const int cols : {17, 5000}) {
    for (const float cap : {0.0F, 30.0F}) {
      kernel_checks::Values logits = kernel_checks::RandomValues(3 * cols, 1, 60);
      logits[0] = -1e30F;
      ExpectSameValues(
          [&](TestDevice& device) {
            const CapOp op{device.NewTensor(logits, cols), 0.5, cap};
            device.Run(op);
            return device.Read(op.values);
          },
          cap == 0 ? 0 : 1e-5F);
    }
  }
}

TEST_P(RowOpsTest, CapKeepsLogitsThatAreNotFinite) {
  TestDevice tuned = Tuned();
  const CapOp op{tuned.NewTensor({8, INFINITY, -INFINITY, NAN}, 4), 0.5, 2};
  tuned.Run(op);
  const kernel_checks::Values capped = tuned.Read(op.values);
  EXPECT_NEAR(capped[0], 2 * std::tanh(2.0), 1e-6);
  EXPECT_EQ(capped[1], INFINITY);
  EXPECT_EQ(capped[2], -INFINITY);
  EXPECT_TRUE(std::isnan(capped[3]));
}

// The table is wider than the linears that the back end has reserved for.
TEST_P(RowOpsTest, EmbeddingScalesAWideTable) {
  constexpr int kCols = 10'752;
  for (const WeightFormat format : {WeightFormat::kFp16, WeightFormat::kInt8}) {
    const kernel_checks::RandomMatrix table({format, 5, kCols, 128}, 1);
    const auto embed = [&](TestDevice& device, float scale) {
      const EmbedOp op{.rows = device.memory().NewCopy<TokenRef>({{0, 0}, {0, 1}}),
                       .history = {device.memory().NewCopy<TokenId>({4, 1}).data, 0},
                       .tokens = {device.NewMatrix(table)},
                       .out = device.NewTensor(2, kCols),
                       .scale = scale};
      device.Run(op);
      return device.Read(op.out);
    };
    TestDevice reference = Reference();
    TestDevice tuned = Tuned();
    kernel_checks::Values expected = embed(reference, 1);
    for (float& value : expected) value *= 50.5F;
    ExpectNear(embed(tuned, 50.5F), expected, 0, 1e-6F + Rounding());
  }
}

TEST_P(RowOpsTest, ActivateWithAMultiplierFromAColumnSlice) {
  for (const int cols : kWidths) {
    ExpectSameValues(
        [&](TestDevice& device) {
          const Tensor wide =
              device.NewTensor(kernel_checks::RandomValues(3 * 3 * cols, 1), 3 * cols);
          const ActivateOp op{device.NewTensor(kernel_checks::RandomValues(3 * cols, 2), cols),
                              Activation::kGeluTanh, device.NewLinearInput(3, cols),
                              wide.Cols(cols, cols)};
          device.Run(op);
          return device.Read(op.out);
        },
        1e-5, Rounding());
  }
}

TEST_P(RowOpsTest, HeadNormOfValuesTooOrOfQueriesAlone) {
  for (const int size : {6, 512}) {
    for (const bool queries_only : {false, true}) {
      const int cols = (queries_only ? 5 : 9) * size;
      ExpectSameValues(
          [&](TestDevice& device) {
            const HeadNormOp op{
                .heads = {5, 2, size},
                .qkv = device.NewTensor(kernel_checks::RandomValues(3 * cols, 1, 4), cols),
                .epsilon = 0.01,
                .query_weight = device.memory().NewCopy(kernel_checks::RandomValues(size, 2)),
                .key_weight = device.memory().NewCopy(kernel_checks::RandomValues(size, 3)),
                .queries_only = queries_only,
                .norms_values = true};
            device.Run(op);
            return device.Read(op.qkv);
          },
          1e-5);
    }
  }
}

TEST_P(RowOpsTest, HeadNormLeavesTheValues) {
  for (const int size : {6, 96}) {
    ExpectSameValues(
        [&](TestDevice& device) {
          const HeadNormOp op{
              {5, 2, size},
              device.NewTensor(kernel_checks::RandomValues(3 * 9 * size, 1), 9 * size),
              0.01,
              device.memory().NewCopy(kernel_checks::RandomValues(size, 2)),
              device.memory().NewCopy(kernel_checks::RandomValues(size, 3))};
          device.backend().Run(op);
          return device.Read(op.qkv);
        },
        1e-5);
  }
}

TEST_P(RowOpsTest, Activate) {
  for (const int cols : kWidths) {
    for (const Activation activation :
         {Activation::kSilu, Activation::kGelu, Activation::kGeluTanh}) {
      for (const int in_cols : {cols, 2 * cols}) {
        kernel_checks::Values in = kernel_checks::RandomValues(5 * in_cols, cols, 2);
        in[0] = -1000;
        ExpectSameValues(
            [&](TestDevice& device) {
              const ActivateOp op{device.NewTensor(in, in_cols), activation,
                                  device.NewLinearInput(5, cols)};
              device.backend().Run(op);
              return device.Read(op.out);
            },
            1e-5, Rounding());
      }
    }
  }
}

TEST_P(RowOpsTest, ClampedSiluMatchesTheReference) {
  for (const int cols : kWidths) {
    ExpectSameValues(
        [&](TestDevice& device) {
          const ActivateOp op{
              device.NewTensor(kernel_checks::RandomValues(6 * cols, 1, 6), 2 * cols),
              Activation::kClampedSilu, device.NewLinearInput(3, cols)};
          device.Run(op);
          return device.Read(op.out);
        },
        1e-5, 1e-6F + Rounding());
  }
}

// A gate is clamped only from above. sigmoid(1.702) is 0.845796, and sigmoid(11.914) is 0.999993.
TEST_P(RowOpsTest, ClampedSiluByHand) {
  TestDevice tuned = Tuned();
  TestDevice reference = Reference();
  for (TestDevice* device : {&tuned, &reference}) {
    const ActivateOp op{
        device->NewTensor({1, 2, 100, 100, 1, -100, -1, 0, -1e4, 1, NAN, 1, 1, NAN}, 2),
        Activation::kClampedSilu, device->NewLinearInput(7, 1)};
    device->Run(op);
    kernel_checks::Values out = device->Read(op.out);
    EXPECT_TRUE(std::isnan(out[5]) && std::isnan(out[6]));
    out.resize(5);
    ExpectNear(out, {3 * 0.845796, 7 * 8 * 0.999993, -6 * 0.845796, 0.845796 - 1, 0}, 1e-6,
               1e-6F + Rounding());
  }
}

TEST_P(RowOpsTest, ActivationsPassLargeValuesThrough) {
  TestDevice tuned = Tuned();
  for (const Activation activation :
       {Activation::kSilu, Activation::kGelu, Activation::kGeluTanh}) {
    const ActivateOp op{tuned.NewTensor({100, 1e5, 1e20}, 1), activation,
                        tuned.NewLinearInput(3, 1)};
    tuned.backend().Run(op);
    ExpectNear(tuned.Read(op.out), {100, 1e5, 1e20}, 0, Rounding());
  }
}

// Models trained in bf16 have such rows.
TEST_P(RowOpsTest, RowsBeyondTheRangeOfFp16KeepTheirPrecision) {
  constexpr int kCols = 300;
  for (const float size : {1e-12F, 1e-6F, 1e6F, 1e12F}) {
    kernel_checks::Values in = kernel_checks::RandomValues(2 * 2 * kCols, 1);
    for (int col = kCols; col < 2 * kCols; ++col) in[col] *= size;
    ExpectSameValues(
        [&](TestDevice& device) {
          const ActivateOp activate{device.NewTensor(in, 2 * kCols), Activation::kSilu,
                                    device.NewLinearInput(2, kCols)};
          device.backend().Run(activate);
          const NormOp norm{
              .residual = device.NewTensor(kernel_checks::RandomValues(kCols, 2), kCols),
              .weight = device.memory().NewCopy(kernel_checks::RandomValues(kCols, 3, size)),
              .out = device.NewLinearInput(1, kCols)};
          device.backend().Run(norm);
          return Joined(device.Read(activate.out.FirstRows(1)), device.Read(norm.out));
        },
        1e-5F * size, Rounding());
  }
}

TEST_P(RowOpsTest, GatherPadsAndDivides) {
  TestDevice tuned = Tuned();
  GatherOp op{.in = tuned.NewLinearInput({1, 2, 3, 4, 5, 6}, 3),
              .columns = tuned.memory().NewCopy<int32_t>({2, kPadding, 0, 1}),
              .out = tuned.NewLinearInput(2, 4)};
  tuned.backend().Run(op);
  EXPECT_EQ(tuned.Read(op.out), kernel_checks::Values({3, 0, 1, 2, 6, 0, 4, 5}));
  op.divisors = tuned.memory().NewCopy<float>({0x1p-16F, 2, 4});
  tuned.backend().Run(op);
  EXPECT_EQ(tuned.Read(op.out), kernel_checks::Values({0.75, 0, 65536, 1, 1.5, 0, 262144, 2.5}));
}

TEST_P(RowOpsTest, Add) {
  for (const int cols : kWidths) {
    ExpectSameValues(
        [&](TestDevice& device) {
          const AddOp op{device.NewTensor(kernel_checks::RandomValues(3 * cols, 1), cols),
                         device.NewTensor(kernel_checks::RandomValues(3 * cols, 2), cols)};
          device.backend().Run(op);
          return device.Read(op.sum);
        },
        0);
  }
}

TEST_P(RowOpsTest, Rotations) {
  ExpectSameValues(
      [](TestDevice& device) {
        const RotationsOp op{device.memory().NewCopy<TokenRef>({{0, 0}, {3, 77}, {1, 300000}}),
                             device.memory().NewCopy<float>({1, 0.3, 1e-5}), device.NewTensor(3, 6),
                             1.25};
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
  EXPECT_EQ(tuned.Read(op.out), kernel_checks::Values({5, 6, 1, 2}));

  const SelectRowsOp of_inputs{op.scored, tuned.NewLinearInput({1, 2, 3, 4, 5, 6}, 2),
                               tuned.NewLinearInput(2, 2)};
  tuned.backend().Run(of_inputs);
  EXPECT_EQ(tuned.Read(of_inputs.out), kernel_checks::Values({5, 6, 1, 2}));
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
