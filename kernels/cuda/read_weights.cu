// The kernels that write weights out as floats: embedding look-ups, and the two around cuBLASLt.
#include "kernels/cuda/linear_kernels.h"
#include "kernels/cuda/unpack_weights.cuh"

namespace nybble::cuda {
namespace {

constexpr int kExpandThreads = kTileOutputs / 4 * kStepInputs / 8;
constexpr int kRowThreads = 256;

// 8 inputs of 4 outputs of a quantized matrix. Both count from its start, in multiples of those.
NYBBLE_DEVICE void ReadOctets(const WeightView& weights, int output, int input,
                              Octet (&octets)[4]) {
  const std::byte* record = weights.Record(output / kTileOutputs, input / kStepInputs);
  output %= kTileOutputs;
  input %= kStepInputs;
  if (weights.coding == Coding::kInt4) {
    UnpackOctets<Coding::kInt4>(weights, record, output, input, octets);
  } else if (weights.coding == Coding::kInt8) {
    UnpackOctets<Coding::kInt8>(weights, record, output, input, octets);
  } else if (weights.coding == Coding::kFp8) {
    UnpackOctets<Coding::kFp8>(weights, record, output, input, octets);
  } else if (weights.coding == Coding::kMxfp4) {
    UnpackOctets<Coding::kMxfp4>(weights, record, output, input, octets);
  } else {
    UnpackOctets<Coding::kTable>(weights, record, output, input, octets);
  }
}

// A warp takes a patch.
__global__ void __launch_bounds__(kExpandThreads) Expand(const __grid_constant__ ExpandArgs args) {
  const int output =
      static_cast<int>(blockIdx.y) * kTileOutputs + Warp() % 4 * kPatchSize + LaneColumn();
  const int input =
      static_cast<int>(blockIdx.x) * kStepInputs + Warp() / 4 * kPatchSize + LaneLine();
  Octet octets[4];
  ReadOctets(args.weights, args.first_tile * kTileOutputs + output, input, octets);
  WaitForPriorKernel();
  NYBBLE_UNROLL
  for (int i = 0; i < 4; ++i) {
    Store(args.out + (output + i) * args.weights.padded_inputs + input, octets[i]);
  }
}

__global__ void __launch_bounds__(kRowThreads) Finish(const __grid_constant__ FinishArgs args) {
  WaitForPriorKernel();
  const float scale = args.row_scales[blockIdx.x];
  if (scale == 1 && args.bias == nullptr) return;
  float* out = RowOf<float>(args.out, static_cast<int>(blockIdx.x));
  ForEachInBlock(
      args.out.cols,
      [&](int col) { return out[col] * scale + (args.bias == nullptr ? 0 : args.bias[col]); },
      [&](int col, float value) { out[col] = value; });
}

// Zeros for an id outside the table.
NYBBLE_DEVICE Octet LookUp(const EmbedArgs::Table& table, int id, int input) {
  const WeightView& weights = table.weights;
  const int output = id - table.first_id;
  if (output < 0 || output >= weights.outputs) return {};
  if (weights.coding == Coding::kHalf) {
    return Load<Octet>(weights.data + sizeof(Half) * (output * weights.padded_inputs + input));
  }
  Octet octets[4];
  ReadOctets(weights, output & ~3, input, octets);
  Octet chosen = octets[0];
  NYBBLE_UNROLL
  for (int i = 1; i < 4; ++i) {
    if (output % 4 == i) chosen = octets[i];
  }
  return chosen;
}

__global__ void __launch_bounds__(kRowThreads) Embed(const __grid_constant__ EmbedArgs args) {
  WaitForPriorKernel();
  const TokenRef row = args.rows[blockIdx.x];
  const TokenId id = args.history.Row(row.slot)[row.position];
  float* out = RowOf<float>(args.out, static_cast<int>(blockIdx.x));
  for (int input = 8 * Thread(); input < args.out.cols; input += 8 * ThreadCount()) {
    const Octet token = LookUp(args.tokens, id, input);
    const Octet position = LookUp(args.positions, row.position, input);
    NYBBLE_UNROLL
    for (int i = 0; i < 8; ++i) {
      const int shift = i % 2 * 16;
      out[input + i] =
          args.scale * ToFloat(token.at[i / 2] >> shift) + ToFloat(position.at[i / 2] >> shift);
    }
  }
}

}  // namespace

Kernel<ExpandArgs> ExpandKernel() { return {KernelAddress<Expand>(), kExpandThreads}; }
Kernel<FinishArgs> FinishKernel() { return {KernelAddress<Finish>(), kRowThreads}; }
Kernel<EmbedArgs> EmbedKernel() { return {KernelAddress<Embed>(), kRowThreads}; }

}  // namespace nybble::cuda
