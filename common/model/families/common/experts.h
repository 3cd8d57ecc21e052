// Reads what the families with a mixture of experts have in common.

#ifndef NYBBLE_COMMON_MODEL_FAMILIES_COMMON_EXPERTS_H_
#define NYBBLE_COMMON_MODEL_FAMILIES_COMMON_EXPERTS_H_

#include "common/model/families/common/family.h"

namespace nybble::families {

// A size, and what a family assumes if its config leaves that out.
struct SizeKey {
  JsonCursor value;
  std::optional<int> fallback;
};

struct ExpertKeys {
  SizeKey count;
  SizeKey chosen;
  SizeKey size;
  Routing::Score score = Routing::Score::kSoftmax;
};

// Experts under the usual names, whose weights are renormalized. Refuses the keys by which other
// engines would route this model in another way than its family does.
ExpertsSpec ParseExperts(const JsonCursor& json, const ExpertKeys& keys, Activation activation);

// Reads n_group and topk_group.
void ParseExpertGroups(const JsonCursor& json, ExpertsSpec& experts);

// Gives a layer experts, and turns its MLP into a shared expert of `shared_size`, which may be 0.
void ReplaceMlp(const ExpertsSpec& experts, int shared_size, LayerSpec& layer);

}  // namespace nybble::families

#endif  // NYBBLE_COMMON_MODEL_FAMILIES_COMMON_EXPERTS_H_
