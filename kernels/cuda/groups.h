// The GPU's layout of Choices::groups: the choices sorted by member, and cut into the blocks of
// rows that the fused linear takes.

#ifndef NYBBLE_KERNELS_CUDA_GROUPS_H_
#define NYBBLE_KERNELS_CUDA_GROUPS_H_

#include <algorithm>
#include <cstdint>

#include "common/base/rounding.h"
#include "kernels/ops/banks.h"

namespace nybble::cuda {

// A block of the fused kernel takes 8, 16, 32 or 64 rows.
inline constexpr int kRowClasses = 4;
constexpr int RowsOfClass(int row_class) { return 8 << row_class; }

// Rows that meet the same weights. In a bank, they are the choices order[first] and onwards.
struct RowBlock {
  int32_t member = 0;
  int32_t first = 0;
  int32_t rows = 0;
};

// Neither the members nor the choices of one are in any particular order. No result depends on it,
// because a row's sums are the same in any place of any block.
struct Groups {
  int32_t* block_count = nullptr;
  int32_t* order = nullptr;    // The choices that name a member.
  RowBlock* blocks = nullptr;  // [*block_count]. Those of one member are adjacent.
  int row_class = 0;
};

// The host does not know how many rows a member has. Blocks have room for half as many again as the
// mean, so that most members take one. The further blocks of the others find their weights in L2.
inline Groups GroupsOf(const Choices& choices) {
  const int mean = DivideUp(choices.count(), choices.member_count + choices.members_elsewhere);
  const int rows = std::min(mean + mean / 2, choices.count() / choices.per_row);
  Groups groups = {.block_count = choices.groups.data, .order = choices.groups.data + 1};
  groups.blocks = reinterpret_cast<RowBlock*>(groups.order + choices.count());
  while (groups.row_class + 1 < kRowClasses && RowsOfClass(groups.row_class) < rows) {
    ++groups.row_class;
  }
  return groups;
}

// The most blocks that any choices can need: a member's first takes one choice, and each further
// one a full block of them.
inline int MostRowBlocks(const Choices& choices, int row_class) {
  const int members = std::min(choices.member_count, choices.count());
  return members + (choices.count() - members) / RowsOfClass(row_class);
}

}  // namespace nybble::cuda

#endif  // NYBBLE_KERNELS_CUDA_GROUPS_H_
