// Reads RoPE's settings, and computes its frequencies under each kind of scaling.

#ifndef NYBBLE_COMMON_MODEL_FAMILIES_COMMON_ROPE_H_
#define NYBBLE_COMMON_MODEL_FAMILIES_COMMON_ROPE_H_

#include <optional>
#include <string>
#include <vector>

#include "common/model/families/common/family.h"

namespace nybble::families {

// Where one set of RoPE settings is, and what a family assumes for those that are missing.
struct RopeKeys {
  JsonCursor scaling;  // The object with rope_type and its parameters. May be unset.
  int head_size = 0;
  double theta = 10'000;  // Unless `scaling` has a rope_theta.

  std::string type;  // If it is not empty, this replaces the type that `scaling` names.
  // Whether partial_rotary_factor shortens the rotated part of a head. In most families,
  // transformers ignores it or fails, so it is refused there.
  bool rotates_part = false;
  double rotated_share = 1;  // Without a partial_rotary_factor.
  // original_max_position_embeddings, if the top of the config lacks it. Default: as `scaling`
  // says.
  std::optional<int> original_length;
  bool follows_flags = true;  // Whether --rope-scaling and --rope-factor replace the scaling.
};

// The keys of a model whose layers have the same RoPE. transformers 4 writes rope_theta and
// rope_scaling, and transformers 5 puts both in rope_parameters.
RopeKeys SharedRopeKeys(const JsonCursor& json, const ModelConfig& config, double theta = 10'000);

std::string RopeType(const JsonCursor& scaling);

// Gives a RoPE to every layer, or to those that `layers` marks. A scaling may lengthen the context.
void AddRope(const FamilyInput& input, const RopeKeys& keys, ModelConfig& config,
             const std::vector<bool>& layers = {});

// Gives one RoPE to the layers that `sliding` marks, and another to the rest. Each takes its
// layers' head size. The flags stretch only the second, since a window stays as long as it was
// trained.
void AddRopesByLayerType(const FamilyInput& input, const std::vector<bool>& sliding,
                         RopeKeys sliding_keys, RopeKeys full_keys, ModelConfig& config);

}  // namespace nybble::families

#endif  // NYBBLE_COMMON_MODEL_FAMILIES_COMMON_ROPE_H_
