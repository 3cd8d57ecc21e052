// Reads what the families that mix attention with recurrent layers have in common.

#ifndef NYBBLE_COMMON_MODEL_FAMILIES_COMMON_HYBRID_H_
#define NYBBLE_COMMON_MODEL_FAMILIES_COMMON_HYBRID_H_

#include "absl/functional/function_ref.h"
#include "common/model/families/common/family.h"

namespace nybble::families {

// Puts `recurrence` in the place of attention where layer_types says so, or without that key, where
// `attends` is false. At least one layer must keep its attention.
void SetRecurrentLayers(const JsonCursor& json, const RecurrenceSpec& recurrence,
                        absl::FunctionRef<bool(int layer)> attends, ModelConfig& config);

inline int ParseConvolutionWidth(const JsonCursor& value, int fallback) {
  return value.Integer(2, kMaxConvolutionWidth, fallback);
}

}  // namespace nybble::families

#endif  // NYBBLE_COMMON_MODEL_FAMILIES_COMMON_HYBRID_H_
