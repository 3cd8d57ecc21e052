#include "kernels/cpu/read_ahead.h"

#include <vector>

#include "gtest/gtest.h"

namespace nybble::cpu {
namespace {

int PiecesFetched(ReadAhead& read_ahead, int thread) {
  int pieces = 0;
  while (pieces < 1'000'000 && read_ahead.Fetch(thread)) ++pieces;
  return pieces;
}

TEST(ReadAheadTest, FetchesNothingUntilItKnowsWhatFollows) {
  const std::vector<std::byte> first(4 << 10);
  const std::vector<std::byte> second(20 << 10);
  ReadAhead read_ahead(2);
  EXPECT_FALSE(read_ahead.Fetch(0));
  read_ahead.Begin(first);
  EXPECT_FALSE(read_ahead.Fetch(0));
  read_ahead.Begin(second);
  EXPECT_FALSE(read_ahead.Fetch(0));
  read_ahead.Begin(first);
  EXPECT_TRUE(read_ahead.Fetch(0));
  EXPECT_TRUE(read_ahead.Fetch(1));
}

TEST(ReadAheadTest, StopsAQuarterMebibyteAheadUntilTheNextLinear) {
  const std::vector<std::byte> small(100);
  const std::vector<std::byte> large(4 << 20);
  ReadAhead read_ahead(3);
  read_ahead.Begin(small);
  for (int step = 0; step < 2; ++step) {
    read_ahead.Begin(large);
    read_ahead.Fetch(2);
    read_ahead.Begin(small);
    EXPECT_EQ(PiecesFetched(read_ahead, 2), 256);  // Of 1 KiB.
    EXPECT_FALSE(read_ahead.Fetch(2));
  }
}

}  // namespace
}  // namespace nybble::cpu
