// A thread slides a window of inputs down one channel, over one stretch of a run's rows. Only the
// first stretch needs the state: the others fill their windows from the rows before them.
//
// A state is [width - 1][channels], with the oldest row first.

#include "common/base/rounding.h"
#include "kernels/cuda/recurrence_kernels.h"
#include "kernels/cuda/thread_tools.cuh"

namespace nybble::cuda {
namespace {

// The window always has this size, so that it stays in registers. A narrower convolution uses its
// end, which has the newest inputs.
constexpr int kWindow = kMaxConvolutionWidth;

struct FetchedRow {
  float input;
  StateStores stores;
};

NYBBLE_DEVICE float InputAt(const ConvolveOp& op, int row, int channel) {
  const float value = RowOf<float>(op.in, row)[channel];
  if (op.multiplier.data == nullptr) return value;
  return value * RowOf<float>(op.multiplier, row)[channel];
}

// The place in a state of window[i], for i > kWindow - width.
NYBBLE_DEVICE float& StateAt(const ConvolveOp& op, int state, int i, int channel) {
  return op.state.states.Row(state)[(i - 1 - (kWindow - op.width)) * op.in.cols + channel];
}

NYBBLE_DEVICE void StoreWindow(const ConvolveOp& op, const float (&window)[kWindow], int state,
                               int channel) {
  if (state == kNoState) return;
  NYBBLE_UNROLL
  for (int i = 1; i < kWindow; ++i) {
    if (i > kWindow - op.width) StateAt(op, state, i, channel) = window[i];
  }
}

// Left alone, the compiler would spend registers on addresses, and few loads would be in flight.
__global__ void __launch_bounds__(kConvolveThreads, 3)
    Convolve(const __grid_constant__ ConvolveArgs args) {
  WaitForPriorKernel();
  const ConvolveOp& op = args.op;
  const StateRun run = op.state.runs.data[blockIdx.y];
  const int channel =
      static_cast<int>(blockIdx.x) * args.block_channels + Thread() % args.block_channels;
  const int stretch = Thread() / args.block_channels;
  const int stretch_rows =
      max(DivideUp(run.row_count, kConvolveThreads / args.block_channels), int{kWindow});
  const int first = run.first_row + stretch * stretch_rows;
  const int end = min(first + stretch_rows, run.first_row + run.row_count);
  const bool has_work = channel < op.in.cols && first < end;
  const int unused = kWindow - op.width;

  float weights[kWindow] = {};
  float window[kWindow] = {};
  NYBBLE_UNROLL
  for (int i = 0; i < kWindow; ++i) {
    if (!has_work || i < unused) continue;
    weights[i] = op.weights.data[(i - unused) * op.in.cols + channel];
    if (i == unused) continue;
    if (stretch > 0) {
      window[i] = InputAt(op, first - kWindow + i, channel);
    } else if (run.from != kNoState) {
      window[i] = StateAt(op, run.from, i, channel);
    }
  }
  __syncthreads();  // A later stretch may overwrite the state that the first has just read.
  if (!has_work) return;

  const float bias = op.bias.data == nullptr ? 0 : op.bias.data[channel];
  ForEachFetched<4>(
      first, end, 1,
      [&](int row) { return FetchedRow{InputAt(op, row, channel), op.state.stores.data[row]}; },
      [&](int row, const FetchedRow& fetched) {
        float sum = bias;
        NYBBLE_UNROLL
        for (int i = 0; i < kWindow; ++i) {
          window[i] = i + 1 < kWindow ? window[i + 1] : fetched.input;
          if (i >= unused) sum = fmaf(weights[i], window[i], sum);
        }
        RowOf<float>(op.out, row)[channel] =
            op.applies_silu ? __fdividef(sum, 1 + Exp2(-kLog2E * sum)) : sum;
        StoreWindow(op, window, fetched.stores.own, channel);
        StoreWindow(op, window, fetched.stores.copy, channel);
      });
}

}  // namespace

Kernel<ConvolveArgs> ConvolveKernel() { return {KernelAddress<Convolve>(), kConvolveThreads}; }

}  // namespace nybble::cuda
