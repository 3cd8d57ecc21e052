// Which element of a matrix each lane holds in the tensor-core instructions.
//
// fragments_test.cc checks these against CUTLASS. Elements count through a lane's registers, the
// low half of each first. The shape with k = 8 has the first half of A's and B's.
#ifndef NYBBLE_TESTS_SIMT_FRAGMENTS_H_
#define NYBBLE_TESTS_SIMT_FRAGMENTS_H_

namespace simt {

struct Place {
  int row;
  int col;
};

// [16][k]
constexpr Place PlaceInA(int lane, int element) {
  return {lane / 4 + element / 2 % 2 * 8, lane % 4 * 2 + element % 2 + element / 4 * 8};
}

// [k][8]
constexpr Place PlaceInB(int lane, int element) {
  return {lane % 4 * 2 + element % 2 + element / 2 * 8, lane / 4};
}

// [16][8]. Its first two elements are also the [8][8] matrix of movmatrix.
constexpr Place PlaceInC(int lane, int element) {
  return {lane / 4 + element / 2 * 8, lane % 4 * 2 + element % 2};
}

}  // namespace simt

#endif  // NYBBLE_TESTS_SIMT_FRAGMENTS_H_
