#include "common/model/families/common/experts.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"

namespace nybble::families {
namespace {

void RefuseOtherRouting(const JsonCursor& json, Routing::Score score) {
  const bool sigmoid = score == Routing::Score::kSigmoid;
  const auto require = [&](const char* key, std::string_view own) {
    if (json[key].Name(own) == own) return;
    json[key].Reject(
        absl::StrCat(own, ", the only routing that Nybble implements for this family"));
  };
  for (const char* key : {"scoring_func", "score_function"}) {
    require(key, sigmoid ? "sigmoid" : "softmax");
  }
  require("topk_method", sigmoid ? "noaux_tc" : "greedy");
}

}  // namespace

ExpertsSpec ParseExperts(const JsonCursor& json, const ExpertKeys& keys, Activation activation) {
  RefuseOtherRouting(json, keys.score);
  ExpertsSpec experts{
      .routing = {.score = keys.score,
                  .chosen = keys.chosen.value.Count(kMaxChosenExperts, keys.chosen.fallback)},
      .count = keys.count.value.Count(kMaxExperts, keys.count.fallback),
      .size = keys.size.value.Count(kMaxWidth, keys.size.fallback),
      .activation = activation};
  if (experts.routing.chosen > experts.count) {
    keys.chosen.value.Reject(absl::StrCat("at most the ", experts.count, " experts"));
  }
  return experts;
}

void ParseExpertGroups(const JsonCursor& json, ExpertsSpec& experts) {
  Routing& routing = experts.routing;
  routing.groups = json["n_group"].Count(std::max(experts.count / 2, 1), 1);
  routing.chosen_groups = json["topk_group"].Count(routing.groups, 1);
  if (experts.count % routing.groups != 0) {
    json["n_group"].Reject("a divisor of the number of experts");
  } else if (experts.count / routing.groups * routing.chosen_groups < routing.chosen) {
    json["topk_group"].Reject("enough groups to hold num_experts_per_tok experts");
  }
}

void ReplaceMlp(const ExpertsSpec& experts, int shared_size, LayerSpec& layer) {
  layer.experts = experts;
  layer.mlp.size = shared_size;
}

}  // namespace nybble::families
