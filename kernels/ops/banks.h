// The operations on banks. A bank is a Matrix with several members of one shape, among which each
// row chooses: the experts of a layer, or the LoRA adapters of a linear. The choices stay on the
// device, so a step is the same sequence of operations whatever its rows choose.

#ifndef NYBBLE_KERNELS_OPS_BANKS_H_
#define NYBBLE_KERNELS_OPS_BANKS_H_

#include <cstddef>
#include <cstdint>

#include "common/model/layer_kinds.h"
#include "kernels/formats/device_memory.h"
#include "kernels/formats/matrix.h"

namespace nybble::inline ops {

// Chosen by a row without an adapter, and in place of an expert that another shard holds.
inline constexpr int32_t kNoMember = -1;

inline constexpr int kMaxMembers = kMaxExperts;

// The size of Choices::groups that suits every back end.
constexpr size_t GroupInts(size_t choices, size_t members) {
  return 3 * choices + 4 * members + 64;
}

// The members that the rows of a step have chosen. Row r makes choices r * per_row and onwards.
struct Choices {
  constexpr int count() const { return static_cast<int>(members.size); }

  DeviceSpan<int32_t> members;  // [rows * per_row], each below member_count, or kNoMember.
  int per_row = 1;
  int member_count = 0;
  // The choices sorted by member, in a layout of the back end's own. Zero before their first use.
  DeviceSpan<int32_t> groups;
  // Those that only other shards hold. A back end may use it to guess how many rows a member has.
  int members_elsewhere = 0;
};

// Writes `choices.groups` from `choices.members`.
struct GroupOp {
  Choices choices;
};

// Chooses each row's experts, the best first, and then does what a GroupOp does. Logits that are
// not finite still give valid choices. A NaN among them makes the row's weights NaN, because the
// sampler must notice it.
struct RouteOp {
  Tensor logits;  // fp32 [rows][the experts of all shards]
  Routing routing;
  DeviceSpan<const float> choice_bias;    // Optional, [experts].
  DeviceSpan<const float> expert_scales;  // Optional, [experts]. They multiply the final weights.
  int first_expert = 0;                   // The expert that is member 0 of this shard's banks.
  Choices choices;
  DeviceSpan<float> weights;  // One for each choice.
};

// For each choice c of a member m: out[c] = input * transpose(matrix[m]) + bias[m], rounded as in a
// LinearOp. The input is in[c] if `in` has a row for each choice, and else in[c / per_row]. The row
// of a choice of kNoMember is left as it is.
struct BankLinearOp {
  constexpr int InputOf(int choice) const {
    return in.rows == choices.count() ? choice : choice / choices.per_row;
  }

  Tensor in;
  Choices choices;
  const Matrix* matrix = nullptr;
  DeviceSpan<const float> bias;  // Optional, [members][outputs].
  Tensor out;                    // fp32 [choices][outputs]
  bool accumulates = false;      // The result is added to what `out` holds.
};

// out[row] = the sum of weights[c] * in[c] over the row's choices c, in their order. The rows of
// `in` whose choice is kNoMember are not read.
struct CombineOp {
  Tensor in;  // fp32 [choices][cols]
  Choices choices;
  DeviceSpan<const float> weights;
  Tensor out;                // fp32 [rows][cols]. It may be a column slice, as in a NormOp.
  bool accumulates = false;  // The sum starts from what `out` holds.
};

}  // namespace nybble::inline ops

#endif  // NYBBLE_KERNELS_OPS_BANKS_H_
