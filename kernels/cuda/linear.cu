// The fused linear: weights go from memory to the tensor cores without ever being stored as fp16.
//
// A block takes one tile of 128 outputs, up to 64 rows, and a range of steps. Its 8 warps share
// each step, which is 4 by 4 patches:
//
//                   outputs 0-31   32-63   64-95   96-127
//     inputs 0-63       warp 0       1       2       3
//            64-127          4       5       6       7
//
// A patch is unpacked once for all rows, so a larger batch adds only tensor-core instructions. When
// there are too few tiles to fill the GPU, the steps are split over several blocks, and the last to
// finish adds their sums in a fixed order.
//
// The same kernels multiply by a bank. The rows of a block are then choices of one member, which it
// finds in the groups. Only a block's start and end differ: its steps are the same.
#include <algorithm>

#include "common/base/rounding.h"
#include "kernels/cuda/linear_kernels.h"
#include "kernels/cuda/unpack_weights.cuh"

namespace nybble::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarpLanes;
constexpr int kOutputWarps = kTileOutputs / kPatchSize;
constexpr int kSumStride = kTileOutputs + 4;  // In floats. The 4 keep a warp's stores off one bank.

// What one block does.
struct Task {
  // The row of `out` for one of the block's rows.
  NYBBLE_DEVICE int OutRow(const LinearArgs& args, int row) const {
    return args.is_bank() ? args.groups.order[block.first + row] : block.first + row;
  }

  RowBlock block;  // Without rows, there is nothing to do.
  int tile = 0;
  int place = 0;  // Numbers the pairs of a tile and a block of rows.
  int split = 0;
  int splits = 1;
};

// A bank's splits follow from the row blocks that there really are, so that a shard which holds
// just one of a token's experts still fills the GPU. Blocks without a task come last in the grid,
// and leave after one load.
NYBBLE_DEVICE Task FindTask(const LinearArgs& args, int block_rows) {
  const auto index = static_cast<int>(blockIdx.x);
  if (!args.is_bank()) {
    return {{0, index * block_rows, min(block_rows, args.in.rows - index * block_rows)},
            static_cast<int>(blockIdx.y),
            static_cast<int>(blockIdx.y * gridDim.x) + index,
            static_cast<int>(blockIdx.z),
            static_cast<int>(gridDim.z)};
  }
  const int tiles = args.weights.Tiles();
  const int places = *args.groups.block_count * tiles;
  const int splits = args.splitting.SplitsFor(places);
  const int place = index / splits;
  if (place >= places) return {};
  return {args.groups.blocks[place / tiles], place % tiles, place, index % splits, splits};
}

NYBBLE_DEVICE int InRow(const LinearArgs& args, int out_row) {
  return args.choices_per_input == 1 ? out_row : out_row / args.choices_per_input;
}

// A stage is one step in shared memory: the record, then the rows as [patch][row][32 inputs].
template <Coding kCoding, int kRows>
struct Stage {
  static constexpr int kRowsOffset = CodeBytes(kCoding) + 4 * GroupBytes(kCoding);
  static constexpr int kBytes = kRowsOffset + kRows * kStepInputs * sizeof(Half);

  // GPUs of compute capability 8.6, 8.9 and 12.0 allow a block only 99 KiB.
  static constexpr int kInFlight = std::min(4, (96 << 10) / kBytes);

  // `inputs_left` counts from the start of this step to the end of the matrix.
  NYBBLE_DEVICE static void Multiply(const WeightView& weights, const std::byte* stage,
                                     int inputs_left, PatchSums (&sums)[kRows / kPatchVectors]) {
    const int output = Warp() % kOutputWarps * kPatchSize + LaneColumn();
    NYBBLE_UNROLL
    for (int i = 0; i < 2; ++i) {
      const int along_inputs = Warp() / kOutputWarps * 2 + i;
      if (kCoding == Coding::kHalf && along_inputs * kPatchSize >= inputs_left) break;
      Octet octets[4];
      UnpackOctets<kCoding>(weights, stage, output, along_inputs * kPatchSize + LaneLine(), octets);
      Patch patch;
      NYBBLE_UNROLL
      for (int column = 0; column < 4; ++column) patch.SetColumn(column, octets[column]);
      const auto* rows =
          reinterpret_cast<const Octet*>(stage + kRowsOffset) + along_inputs * kRows * 4 + Lane();
      NYBBLE_UNROLL
      for (int eight = 0; eight < kRows / kPatchVectors; ++eight) {
        MultiplyPatch(patch, Load<Octet>(rows + eight * kWarpLanes), sums[eight]);
      }
    }
  }
};

// The 16-byte pieces of each stage that one thread moves, step after step. Both Next functions call
// visit(index below kPieces, offset in the stage, source).
template <Coding kCoding, int kRows>
class Pieces {
 public:
  using OurStage = Stage<kCoding, kRows>;
  static constexpr int kStride = kThreads * kPieceBytes;
  static constexpr int kCodePieces = CodeBytes(kCoding) / kStride;
  static constexpr int kRowPieces = DivideUp(OurStage::kBytes - OurStage::kRowsOffset, kStride);
  static constexpr int kPieces = kCodePieces + 1 + kRowPieces;

  NYBBLE_DEVICE Pieces(const LinearArgs& args, const Task& task, int step) : args_(args) {
    const WeightView& weights = args.weights;
    if constexpr (kCoding == Coding::kHalf) {
      // The inverse of OctetOffset.
      const int output = task.tile * kTileOutputs + Warp() / 4 * kPatchSize + LaneColumn();
      weights_ = weights.data + sizeof(Half) * ((output + Warp() % 4) * weights.padded_inputs +
                                                step * kStepInputs + LaneLine());
      outputs_left_ = weights.outputs - output;
      inputs_left_ = weights.inputs - step * kStepInputs;
    } else {
      weights_ = weights.Record(task.tile, step) + Offset();
    }
    weights_ += task.block.member * weights.member_bytes;
    const int row = static_cast<int>(threadIdx.x / 4 % kRows);
    const int in_step = static_cast<int>(threadIdx.x / (4 * kRows) * kPatchSize) + LaneLine();
    // A row beyond the block is not loaded: whatever lies in its place spoils only its own sums.
    if (row < task.block.rows && in_step < kStepInputs) {
      row_ = RowOf<Half>(args.in, InRow(args, task.OutRow(args, row)));
    }
    input_ = step * kStepInputs + in_step;
  }

  template <typename Visit>
  NYBBLE_DEVICE void NextWeights(Visit visit) {
    NYBBLE_UNROLL
    for (int i = 0; i < kCodePieces; ++i) {
      size_t from = i * kStride;
      if constexpr (kCoding == Coding::kHalf) {
        // What lies beyond the matrix is not stored. As with rows, missing outputs spoil only their
        // own sums, and Multiply passes over missing inputs.
        const int output = i % 2 * 2 * kPatchSize;
        const int input = i / 2 * kPatchSize;
        if (output >= outputs_left_ || input >= inputs_left_) continue;
        from = sizeof(Half) * (output * args_.weights.padded_inputs + input);
      }
      visit(i, Offset() + i * kStride, weights_ + from);
    }
    if constexpr (kCoding == Coding::kHalf) {
      weights_ += sizeof(Half) * kStepInputs;
      inputs_left_ -= kStepInputs;
    } else {
      const int group_offset = CodeBytes(kCoding) + Offset();
      if (group_offset < args_.weights.record_bytes) {
        visit(kCodePieces, group_offset, weights_ + CodeBytes(kCoding));
      }
      weights_ += static_cast<unsigned>(args_.weights.record_bytes);
    }
  }

  template <typename Visit>
  NYBBLE_DEVICE void NextRows(Visit visit) {
    NYBBLE_UNROLL
    for (int i = 0; i < kRowPieces; ++i) {
      // Inputs beyond the last meet zero weights, so any finite numbers will do for them.
      const unsigned input = min(input_ + i * kStepInputs / kRowPieces, (args_.in.cols - 1) & ~7);
      if (row_ == nullptr) continue;
      visit(kCodePieces + 1 + i, OurStage::kRowsOffset + Offset() + i * kStride, row_ + input);
    }
    input_ += kStepInputs;
  }

  template <typename Visit>
  NYBBLE_DEVICE void Next(Visit visit) {
    NextWeights(visit);
    NextRows(visit);
  }

 private:
  NYBBLE_DEVICE static int Offset() { return Thread() * kPieceBytes; }

  const LinearArgs& args_;
  const std::byte* weights_;
  const Half* row_ = nullptr;
  int input_;
  int outputs_left_ = 0;  // In fp16, from the lane's first output to the end of the matrix,
  int inputs_left_ = 0;   // and from the start of the next step.
};

// A ring of stages, all but one of which are being filled.
template <typename Pieces, typename Sums>
NYBBLE_DEVICE void RunWithAsyncCopies(const WeightView& weights, Pieces pieces, int steps,
                                      int inputs_left, Sums& sums) {
  using OurStage = typename Pieces::OurStage;
  constexpr int kAhead = OurStage::kInFlight - 1;
  const auto stage_at = [](int index) { return SharedMemory() + index * OurStage::kBytes; };
  const auto copy_into = [](std::byte* stage) {
    return [stage](int, int offset, const void* source) { CopyAsync16(stage + offset, source); };
  };
  // A plain linear's weights depend on no kernel, so they are on their way while the input is still
  // being computed.
  NYBBLE_UNROLL
  for (int i = 0; i < kAhead; ++i) {
    if (i < steps) pieces.NextWeights(copy_into(stage_at(i)));
  }
  WaitForPriorKernel();
  NYBBLE_UNROLL
  for (int i = 0; i < kAhead; ++i) {
    if (i < steps) pieces.NextRows(copy_into(stage_at(i)));
    CommitCopies();
  }
  for (int current = 0, spent = kAhead; steps > 0; --steps, inputs_left -= kStepInputs) {
    WaitForCopies<kAhead - 1>();
    __syncthreads();
    if (steps > kAhead) pieces.Next(copy_into(stage_at(spent)));
    CommitCopies();
    OurStage::Multiply(weights, stage_at(current), inputs_left, sums);
    spent = current;
    current = current == kAhead ? 0 : current + 1;
  }
  __syncthreads();
}

// Turing has one stage, and holds the next in registers.
template <typename Pieces, typename Sums>
NYBBLE_DEVICE void RunWithRegisterCopies(const WeightView& weights, Pieces pieces, int steps,
                                         int inputs_left, Sums& sums) {
  const Pieces first_step = pieces;  // Later steps have the same offsets, or fewer of them.
  Words4 held[Pieces::kPieces] = {};
  const auto fetch = [&](int index, int, const void* source) {
    held[index] = Load<Words4>(source);
  };
  WaitForPriorKernel();
  pieces.Next(fetch);
  for (; steps > 0; --steps, inputs_left -= kStepInputs) {
    Pieces(first_step).Next([&](int index, int offset, const void*) {
      Store(SharedMemory() + offset, held[index]);
    });
    __syncthreads();
    if (steps > 1) pieces.Next(fetch);
    Pieces::OurStage::Multiply(weights, SharedMemory(), inputs_left, sums);
    __syncthreads();
  }
}

NYBBLE_DEVICE Floats4 Plus(const Floats4& a, const Floats4& b) {
  return {a.at[0] + b.at[0], a.at[1] + b.at[1], a.at[2] + b.at[2], a.at[3] + b.at[3]};
}

// Leaves the block's sums in shared memory, as [row][kSumStride].
template <int kEights>
NYBBLE_DEVICE void AddUpWarps(PatchSums (&sums)[kEights]) {
  float* lane_sums = reinterpret_cast<float*>(SharedMemory()) + LaneSumVector() * kSumStride +
                     Warp() % kOutputWarps * kPatchSize + LaneColumn();
  NYBBLE_UNROLL
  for (int turn = 0; turn < 2; ++turn) {
    if (Warp() / kOutputWarps == turn) {
      NYBBLE_UNROLL
      for (int i = 0; i < 2 * kEights; ++i) {
        float* sum = lane_sums + (i / 2 * kPatchVectors + i % 2) * kSumStride;
        const Floats4 ours = sums[i / 2].OfVector(i % 2);
        Store(sum, turn == 0 ? ours : Plus(Load<Floats4>(sum), ours));
      }
    }
    __syncthreads();
  }
}

// Writes the outputs of a task. A warp takes every eighth row, and a lane 4 outputs. The whole warp
// calls each method together.
class OutputWriter {
 public:
  // Lane i looks up the warp's row i, so that the loads for all rows are in flight at once.
  NYBBLE_DEVICE OutputWriter(const LinearArgs& args, const Task& task)
      : args_(args),
        output_(task.tile * kTileOutputs + kLaneOutputs * Lane()),
        out_row_(task.OutRow(args, min(Warp() + kWarps * Lane(), task.block.rows - 1))),
        scale_(args.in.row_scales[InRow(args, out_row_)]) {
    if (args.bias == nullptr) return;
    const float* bias = args.bias + task.block.member * args.out.cols;
    NYBBLE_UNROLL
    for (int i = 0; i < kLaneOutputs; ++i) {
      if (output_ + i < args.out.cols) bias_.at[i] = bias[output_ + i];
    }
  }

  // What a row's sums are added to.
  NYBBLE_DEVICE Floats4 Base(int row) const {
    if (!args_.accumulates) return bias_;
    const float* address = AddressOf(row);
    if (output_ >= args_.out.cols) return bias_;
    if (is_aligned()) return Plus(bias_, Load<Floats4>(address));
    return Plus(bias_, Floats4{{address[0], address[1], address[2], address[3]}});
  }

  NYBBLE_DEVICE void Write(int row, Floats4 sums, const Floats4& base) const {
    const float scale = __shfl_sync(kAllLanes, scale_, row / kWarps);
    float* address = AddressOf(row);
    NYBBLE_UNROLL
    for (int i = 0; i < kLaneOutputs; ++i) sums.at[i] = sums.at[i] * scale + base.at[i];
    if (output_ >= args_.out.cols) return;
    if (is_aligned()) return Store(address, sums);
    NYBBLE_UNROLL
    for (int i = 0; i < kLaneOutputs; ++i) address[i] = sums.at[i];
  }

 private:
  // A linear of several matrices gives each its own columns, which may start anywhere.
  NYBBLE_DEVICE bool is_aligned() const {
    return reinterpret_cast<uintptr_t>(args_.out.data) % sizeof(Floats4) == 0;
  }

  NYBBLE_DEVICE float* AddressOf(int row) const {
    return RowOf<float>(args_.out, __shfl_sync(kAllLanes, out_row_, row / kWarps)) + output_;
  }

  const LinearArgs& args_;
  int output_;
  int out_row_;
  float scale_;
  Floats4 bias_ = {};
};

template <int kRows>
NYBBLE_DEVICE void Finish(const LinearArgs& args, const Task& task) {
  const OutputWriter writer(args, task);
  // Without this bound, ptxas unrolls the loops over rows so far that it takes twice the registers.
  const int rows = min(task.block.rows, kRows);
  const auto own_sums = [](int row) {
    return Load<Floats4>(SharedMemory() + sizeof(float) * (row * kSumStride + 4 * Lane()));
  };
  if (task.splits == 1) {
    return ForEachFetched<std::min(kRows / kWarps, 4)>(
        Warp(), rows, kWarps, [&](int row) { return writer.Base(row); },
        [&](int row, const Floats4& base) { writer.Write(row, own_sums(row), base); });
  }

  float* partials = args.partials + task.place * task.splits * kRows * kTileOutputs + 4 * Lane();
  const auto partial = [&](unsigned split, unsigned row) {
    return partials + (split * kRows + row) * kTileOutputs;
  };
  for (int row = Warp(); row < rows; row += kWarps) Store(partial(task.split, row), own_sums(row));
  __syncthreads();
  const auto others = static_cast<uint32_t>(task.splits - 1);
  const bool last = Thread() == 0 && Arrive(args.arrivals + task.place, others) == others;
  if (__syncthreads_count(last) == 0) return;
  for (int row = Warp(); row < rows; row += kWarps) {
    const Floats4 base = writer.Base(row);
    Floats4 total = {};
    ForEachFetched(
        0, task.splits, 1,
        [&](int split) {
          const float4 sums = __ldcg(reinterpret_cast<const float4*>(partial(split, row)));
          return Floats4{sums.x, sums.y, sums.z, sums.w};
        },
        [&](int, const Floats4& sums) { total = Plus(total, sums); });
    writer.Write(row, total, base);
  }
}

template <Coding kCoding, int kRows>
__global__ void __launch_bounds__(kThreads, kCoding == Coding::kHalf || kRows == 64 ? 1 : 2)
    Linear(const __grid_constant__ LinearArgs args) {
  if (args.is_bank()) WaitForPriorKernel();  // A second wait does nothing.
  const Task task = FindTask(args, kRows);
  if (task.block.rows == 0) return;
  const auto step_at = [&](unsigned split) {
    return static_cast<int>(args.weights.steps * split / task.splits);
  };
  const int first = step_at(task.split);
  const int steps = step_at(task.split + 1) - first;
  const int inputs_left = args.weights.inputs - first * kStepInputs;
  const Pieces<kCoding, kRows> pieces(args, task, first);
  PatchSums sums[kRows / kPatchVectors];
  if (Generation() >= kAmpere) {
    RunWithAsyncCopies(args.weights, pieces, steps, inputs_left, sums);
  } else {
    RunWithRegisterCopies(args.weights, pieces, steps, inputs_left, sums);
  }
  AddUpWarps(sums);
  // The task is found again, since keeping it would take registers from the steps.
  Finish<kRows>(args, FindTask(args, kRows));
}

template <Coding kCoding, int kRowClass = 0>
Kernel<LinearArgs> Describe(int row_class, int generation) {
  if constexpr (kRowClass + 1 < kRowClasses) {
    if (row_class != kRowClass) return Describe<kCoding, kRowClass + 1>(row_class, generation);
  }
  constexpr int kRows = RowsOfClass(kRowClass);
  using OurStage = Stage<kCoding, kRows>;
  const int stages = generation >= kAmpere ? OurStage::kInFlight : 1;
  return {KernelAddress<Linear<kCoding, kRows>>(), kThreads,
          std::max<int>(stages * OurStage::kBytes, kRows * kSumStride * sizeof(float))};
}

}  // namespace

Kernel<LinearArgs> LinearKernel(Coding coding, int row_class, int generation) {
  switch (coding) {
    case Coding::kInt8:
      return Describe<Coding::kInt8>(row_class, generation);
    case Coding::kInt4:
      return Describe<Coding::kInt4>(row_class, generation);
    case Coding::kFp8:
      return Describe<Coding::kFp8>(row_class, generation);
    case Coding::kTable:
      return Describe<Coding::kTable>(row_class, generation);
    case Coding::kMxfp4:
      return Describe<Coding::kMxfp4>(row_class, generation);
    case Coding::kHalf:
      break;
  }
  return Describe<Coding::kHalf>(row_class, generation);
}

}  // namespace nybble::cuda
