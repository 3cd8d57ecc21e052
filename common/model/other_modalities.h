// Tells the tensors of a vision or audio model from those of the language model beside it.

#ifndef NYBBLE_COMMON_MODEL_OTHER_MODALITIES_H_
#define NYBBLE_COMMON_MODEL_OTHER_MODALITIES_H_

#include <algorithm>
#include <string_view>

#include "absl/strings/strip.h"

namespace nybble::inline model {

inline bool IsOfOtherModality(std::string_view tensor) {
  constexpr std::string_view kParts[] = {
      "vision_tower.", "vision_embedder.", "embed_vision.", "multi_modal_projector.",
      "audio_tower.",  "embed_audio.",     "visual."};
  const std::string_view name =
      absl::StripPrefix(absl::StripPrefix(tensor, "model."), "language_model.");
  return std::ranges::any_of(kParts, [=](std::string_view part) { return name.starts_with(part); });
}

}  // namespace nybble::inline model

#endif  // NYBBLE_COMMON_MODEL_OTHER_MODALITIES_H_
