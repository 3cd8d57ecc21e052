// The kinds of layer that models are described by and kernels implement.
#ifndef NYBBLE_COMMON_MODEL_LAYER_KINDS_H_
#define NYBBLE_COMMON_MODEL_LAYER_KINDS_H_

namespace nybble::inline model {

inline constexpr int kMaxHeadSize = 512;

// Layers are of one kind of attention if they have the same heads, head size and window.
inline constexpr int kMaxAttentionKinds = 4;

inline constexpr int kMaxConvolutionWidth = 8;
inline constexpr int kMaxDeltaKeySize = 128;

enum class NormKind { kRms, kLayer, kNone };
enum class Activation { kSilu, kGelu, kGeluTanh, kClampedSilu };

// kClampedSilu is gpt-oss's, and always has a gate. With g = min(gate, limit), it gives
// g * sigmoid(slope * g) * (clamp(up, -limit, limit) + 1).
inline constexpr float kClampedSiluLimit = 7;
inline constexpr float kClampedSiluSlope = 1.702F;

inline constexpr int kMaxExperts = 1024;  // Of one layer.
inline constexpr int kMaxChosenExperts = 32;

// How a router's logits choose a token's experts, and weigh their outputs.
//
// The logits become scores. Experts are ranked by score plus choice bias, the lower index first
// among equals, and the best are chosen. An expert's weight is its score, without that bias.
struct Routing {
  enum class Score { kSoftmax, kSigmoid };

  Score score = Score::kSoftmax;
  int chosen = 0;  // Experts for each token.
  // The experts form this many runs of equal length. Only those in the best `chosen_groups` can be
  // chosen, where a group is as good as its best two experts together.
  int groups = 1;
  int chosen_groups = 1;
  bool renormalizes = true;  // A token's weights are divided by their sum plus 1e-20,
  float scale = 1;           // and then multiplied by this.

  bool operator==(const Routing&) const = default;
};

}  // namespace nybble::inline model

#endif  // NYBBLE_COMMON_MODEL_LAYER_KINDS_H_
