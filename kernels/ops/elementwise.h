// The operations that work on each row by itself: norms, activations, gates, caps and sums.

#ifndef NYBBLE_KERNELS_OPS_ELEMENTWISE_H_
#define NYBBLE_KERNELS_OPS_ELEMENTWISE_H_

#include "common/model/layer_kinds.h"
#include "kernels/formats/device_memory.h"

namespace nybble::inline ops {

// Adds a block's output to the residual stream, and normalizes the stream for the next block:
//
//     residual = (residual + addend_scale * addend') * residual_scale    (only with an addend)
//     out = norm(residual) * weight + bias                               (only with an `out`)
//
// addend' is the addend itself or, with an `addend_weight`, its RMS norm times that weight. The
// addend is not changed. `residual` and `addend` may be column slices that start at a multiple of
// kTensorAlignment.
struct NormOp {
  Tensor residual;                 // fp32
  Tensor addend;                   // Optional, fp32.
  NormKind kind = NormKind::kRms;  // With kNone, `out` is a copy: no weight and no bias.
  float epsilon = 0;
  DeviceSpan<const float> weight;  // [cols]
  DeviceSpan<const float> bias;    // Optional, [cols].
  Tensor out;                      // Optional. The input of a linear.

  DeviceSpan<const float> addend_weight;  // Optional, [cols].
  float addend_epsilon = 0;
  float addend_scale = 1;
  DeviceSpan<const float> residual_scale;  // Optional, [1].
  bool starts_from_zero = false;           // With an addend: what `residual` held is not read.
};

// out = activation(in) * multiplier. If `in` is twice as wide as `out`, as in a gated MLP, its left
// half is activated and its right half is the multiplier. kClampedSilu has only that form.
struct ActivateOp {
  Tensor in;  // fp32
  Activation activation = Activation::kSilu;
  Tensor out;         // The input of a linear.
  Tensor multiplier;  // Optional, fp32, and may be a column slice. `in` is then as wide as `out`.
};

// out = values * function(gates). With a `norm_weight`, each head of the values, which is as wide
// as that weight, first passes an RMS norm.
struct GateOp {
  enum class Function { kIdentity, kSigmoid, kSilu };

  Tensor values;  // fp32, or the input of a linear.
  // fp32. It is as wide as `values`, and may be a column slice that starts anywhere. Or it has one
  // column, which gates the whole row.
  Tensor gates;
  Function function = Function::kSigmoid;
  Tensor out;  // fp32, or the input of a linear. It may be `values` itself.
  DeviceSpan<const float> norm_weight;  // Optional. Its size is a multiple of kTensorAlignment.
  float epsilon = 0;
};

// Scales logits in place, and then softly caps them: values = cap * tanh(values * scale / cap).
// A value that is not finite stays so, because the sampler must still notice it.
struct CapOp {
  Tensor values;  // fp32
  float scale = 1;
  float cap = 0;  // With 0, the values are only scaled.
};

// sum += addend
struct AddOp {
  Tensor sum;
  Tensor addend;
};

}  // namespace nybble::inline ops

#endif  // NYBBLE_KERNELS_OPS_ELEMENTWISE_H_
