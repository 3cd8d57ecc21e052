// The emulator's lane layouts against CUTLASS's, which NVIDIA runs on real GPUs.
#include "tests/simt/fragments.h"

#include <cute/atom/mma_traits.hpp>
#include <cute/atom/mma_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>
#include <cute/layout.hpp>

#include "gtest/gtest.h"

namespace simt {
namespace {

// A CUTLASS layout maps (lane, element) to an index in a column-major matrix. Its B is [n][k].
template <typename Instruction>
void ExpectLayoutsOf(int depth) {
  using Traits = cute::MMA_Traits<Instruction>;
  ASSERT_EQ(cute::size(typename Traits::ALayout()), 16 * depth);
  for (int lane = 0; lane < 32; ++lane) {
    for (int element = 0; element < depth / 2; ++element) {
      const auto [m, k] = PlaceInA(lane, element);
      EXPECT_EQ(typename Traits::ALayout()(lane, element), m + 16 * k);
    }
    for (int element = 0; element < depth / 4; ++element) {
      const auto [k, n] = PlaceInB(lane, element);
      EXPECT_EQ(typename Traits::BLayout()(lane, element), n + 8 * k);
    }
    for (int element = 0; element < 4; ++element) {
      const auto [m, n] = PlaceInC(lane, element);
      EXPECT_EQ(typename Traits::CLayout()(lane, element), m + 16 * n);
    }
  }
}

TEST(FragmentsTest, Mma16x8x16) { ExpectLayoutsOf<cute::SM80_16x8x16_F32F16F16F32_TN>(16); }
TEST(FragmentsTest, Mma16x8x8) { ExpectLayoutsOf<cute::SM75_16x8x8_F32F16F16F32_TN>(8); }

}  // namespace
}  // namespace simt
