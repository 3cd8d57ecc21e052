#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/check/recurrent_layer.h"
#include "tests/kernels/harness.h"

namespace nybble {
namespace {

using kernel_checks::ConvolutionShape;
using kernel_checks::NewStateAccess;
using kernel_checks::NewStates;
using kernel_checks::RecurrenceShape;
using kernel_checks::RecurrentLayer;
using kernel_checks::RunMixedSteps;
using kernel_checks::Values;

NYBBLE_KERNEL_SUITE(RecurrenceTest);

const RecurrenceShape kShapes[] = {ConvolutionShape{4, 288, false, false, true},
                                   ConvolutionShape{8, 32, true, true, false},
                                   DeltaHeads{2, 2, 1, 32, 64}, DeltaHeads{1, 1, 0, 128, 32}};

// Each of `rows` at the start of `cols` columns that are otherwise zero.
Values Padded(const std::vector<Values>& rows, int cols) {
  Values values(rows.size() * cols);
  for (size_t row = 0; row < rows.size(); ++row) std::ranges::copy(rows[row], &values[row * cols]);
  return values;
}

TEST_P(RecurrenceTest, ConvolutionMatchesTheReference) {
  TestDevice reference = Reference();
  TestDevice tuned = Tuned();
  for (int width = 2; width <= kMaxConvolutionWidth; ++width) {
    for (const int channels : {32, 288}) {
      // Between them, the widths have each option with and without the others.
      const ConvolutionShape shape = {width, channels, (width & 1) != 0, (width & 2) != 0,
                                      (width & 4) != 0};
      SCOPED_TRACE(testing::Message() << channels << " channels, width " << width);
      ExpectNear(RunMixedSteps(tuned, shape), RunMixedSteps(reference, shape), 5e-6, 2e-6);
    }
  }
}

TEST_P(RecurrenceTest, DeltaRuleMatchesTheReference) {
  TestDevice reference = Reference();
  TestDevice tuned = Tuned();
  for (const DeltaHeads& heads : std::vector<DeltaHeads>{
           {5, 3, 2, 32, 32}, {2, 1, 0, 64, 96}, {1, 4, 3, 32, 160}, {2, 2, 1, 128, 128}}) {
    SCOPED_TRACE(testing::Message() << heads.key_size << " by " << heads.value_size);
    ExpectNear(RunMixedSteps(tuned, heads), RunMixedSteps(reference, heads), 1e-6, 2e-6);
  }
}

// Channel 0 has x = 2, 6, -3 and channel 1 has x = 1, 0, 5.
TEST_P(RecurrenceTest, ConvolutionByHand) {
  constexpr int kCols = kTensorAlignment;
  TestDevice reference = Reference();
  TestDevice tuned = Tuned();
  for (TestDevice* device : {&reference, &tuned}) {
    ConvolveOp op{
        .state = NewStateAccess(*device, {{.count = 3}}, NewStates(*device, 1, 2 * kCols)),
        .in = device->NewTensor(Padded({{1, 1}, {2, 0}, {3, 5}}, kCols), kCols),
        .multiplier = device->NewTensor(Padded({{2, 1}, {3, 1}, {-1, 1}}, kCols), kCols),
        .width = 3,
        .weights = device->memory().NewCopy(Padded({{100, -1}, {10, 2}, {1, 1}}, kCols)),
        .bias = device->memory().NewCopy(Padded({{0.5, -2}}, kCols)),
        .out = device->NewTensor(3, kCols)};
    device->Run(op);
    EXPECT_EQ(device->Read(op.out), Padded({{2.5, -1}, {26.5, 0}, {257.5, 2}}, kCols));

    // sigmoid(2.5) is 0.9241418, sigmoid(-1) is 0.2689414, and sigmoid(2) is 0.8807971.
    op.applies_silu = true;
    device->Run(op);
    ExpectNear(device->Read(op.out),
               Padded({{2.5 * 0.9241418, -0.2689414}, {26.5, 0}, {257.5, 2 * 0.8807971}}, kCols), 0,
               1e-6);
  }
}

// Only two keys and two values are used. A softplus of ln 2 at a rate of 2 keeps a quarter of the
// state, and one of 1000 keeps nothing.
//
//     k           q           strength  value     k S, decayed  S
//     (1, 0)      (0.6, 0.8)  1/2       (16, 32)  (0, 0)        (8, 16), (0, 0)
//     (0.6, 0.8)  (0, 1)      3/4       (5.2, 0)  (1.2, 2.4)    (3.8, 2.92), (2.4, -1.44)
//     (0, 0)      (1, 0)      1/2       (7, 7)    (0, 0)        (0.95, 0.73), (0.6, -0.36)
//     (0, 1)      (0.6, 0.8)  1         (5, 10)   (0, 0)        (0, 0), (5, 10)
TEST_P(RecurrenceTest, DeltaRuleByHand) {
  constexpr DeltaHeads kHeads = {.value_heads = 1, .key_size = 64, .value_size = 64};
  const Values qkv = Padded({{3, 4},
                             {7, 0},
                             {16, 32},  //
                             {0, 2},
                             {6, 8},
                             {5.2, 0},  //
                             {9, 0},
                             {0, 0},
                             {7, 7},  //
                             {6, 8},
                             {0, 5},
                             {5, 10}},
                            64);
  const Values gates = {0, -1, std::log(3.0F), -1, 0, -1, 200, 999};
  Values expected = Padded({{4.8, 9.6}, {2.4, -1.44}, {0.95, 0.73}, {4, 8}}, 64);
  for (float& value : expected) value /= 8;  // The root of the key size.

  TestDevice reference = Reference();
  TestDevice tuned = Tuned();
  for (TestDevice* device : {&reference, &tuned}) {
    const DeltaRuleOp op{
        NewStateAccess(*device, {{.count = 4}}, NewStates(*device, 1, kHeads.StateFloats())),
        kHeads,
        device->NewTensor(qkv, kHeads.channels()),
        device->NewTensor(gates, 2),
        device->memory().NewCopy<float>({std::log(2.0F)}),
        device->memory().NewCopy<float>({1}),
        device->NewTensor(4, kHeads.value_size)};
    device->Run(op);
    ExpectNear(device->Read(op.out), expected, 2e-6);
  }
}

// Trained heads have rates in the tens and softplus arguments far below zero, where log(1 + exp(x))
// as written loses its digits. Here 1e7 * softplus(-ln 1e7) is 1, so the second row keeps 1 / e.
TEST_P(RecurrenceTest, DeltaRuleKeepsASmallSoftplusPrecise) {
  constexpr DeltaHeads kHeads = {.value_heads = 1, .key_size = 64, .value_size = 64};
  const float log_rate = std::log(1e7F);
  TestDevice tuned = Tuned();
  const DeltaRuleOp op{
      NewStateAccess(tuned, {{.count = 2}}, NewStates(tuned, 1, kHeads.StateFloats())),
      kHeads,
      tuned.NewTensor(Padded({{9}, {9}, {16}, {9}, {0}, {0}}, 64), kHeads.channels()),
      tuned.NewTensor({0, 0, 0, 0}, 2),
      tuned.memory().NewCopy<float>({log_rate}),
      tuned.memory().NewCopy<float>({-log_rate}),
      tuned.NewTensor(2, kHeads.value_size)};
  tuned.Run(op);
  ExpectNear(tuned.Read(op.out), Padded({{1}, {0.3678794}}, 64), 5e-6);
}

TEST_P(RecurrenceTest, BitsDoNotDependOnCutsNeighboursOrThreads) {
  constexpr int kTokens = 83;
  TestDevice one_thread = Tuned(1);
  TestDevice tuned = Tuned();
  for (const RecurrenceShape& shape : kShapes) {
    const Values whole = RecurrentLayer(one_thread, shape).Step({{.count = kTokens}});
    const size_t cols = whole.size() / kTokens;

    RecurrentLayer layer(tuned, shape);
    Values pieces;
    for (int first = 0; const int count : {1, 2, 1, 7, 16, 17, 38, 1}) {
      const Values step =
          layer.Step({{500, 1, kNoState, 1}, {first, count, first == 0 ? kNoState : 0, 0}});
      pieces.insert(pieces.end(), step.begin() + static_cast<ptrdiff_t>(cols), step.end());
      first += count;
    }
    EXPECT_EQ(pieces, whole) << "with " << cols << " outputs";
  }
}

// As for a snapshot in a chunk, and for drafts of which only some are accepted.
TEST_P(RecurrenceTest, ACopyContinuesWithTheSameBits) {
  constexpr int kTokens = 44;
  TestDevice tuned = Tuned();
  for (const RecurrenceShape& shape : kShapes) {
    RecurrentLayer layer(tuned, shape);
    const kernel_checks::TokenRun run = {
        0, kTokens, kNoState, 0, {{0, 1}, {1, 2}, {7, 3}, {8, 4}, {15, 5}, {16, 6}, {41, 7}}};
    const Values whole = layer.Step({run});
    const auto cols = static_cast<ptrdiff_t>(whole.size() / kTokens);
    for (const auto& [token, state] : run.copies) {
      const auto next = whole.begin() + (token + 1) * cols;
      EXPECT_EQ(layer.Step({{token + 1, 2, state}}), Values(next, next + 2 * cols))
          << "after token " << token << ", with " << cols << " outputs";
    }
  }
}

}  // namespace
}  // namespace nybble
