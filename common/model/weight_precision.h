// The formats in which a user may ask for weights to be held.

#ifndef NYBBLE_COMMON_MODEL_WEIGHT_PRECISION_H_
#define NYBBLE_COMMON_MODEL_WEIGHT_PRECISION_H_

namespace nybble::inline model {

// The two 16-bit types, for --dtype.
enum class Dtype { kFloat16, kBfloat16 };

// kFloat16 is either Dtype. Only a checkpoint can be in kMxfp4.
enum class WeightPrecision { kFloat16, kInt8, kInt4, kNf4, kFp4, kFp8, kMxfp4 };

// The values of --quantize. The last four only say what a checkpoint already is.
enum class Quantize { kInt8, kInt4, kNf4, kFp4, kFp8, kGptq, kAwq, kMarlin, kCompressedTensors };

}  // namespace nybble::inline model

#endif  // NYBBLE_COMMON_MODEL_WEIGHT_PRECISION_H_
