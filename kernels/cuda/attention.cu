// Paged attention on tensor cores. Either kernel unpacks a patch once for all of a task's queries.
//
// With few queries, as in decoding, memory is the limit. The narrow kernel gives each warp a split
// of the context, which it loads straight into registers. With many, as in prefill, arithmetic is.
// The wide kernel gives each warp some of the queries, and they share the unpacking.
#include <type_traits>

#include "kernels/cuda/query_tile.cuh"
#include "kernels/cuda/unpack_pages.cuh"

namespace nybble::cuda {
namespace {

// The two blocks of the page that a unit is in.
template <int kPatches>
struct UnitSource {
  static constexpr int kChannels = kPatches * kPatchSize;

  NYBBLE_DEVICE UnitSource(const AttendOp& op, const TaskView& view, int unit)
      : token(TaskView::TokenOf(unit)), filled(view.FilledTokens(unit)) {
    const PoolView& pool = view.Pool(op, unit);
    key_bits = pool.layout.keys.bits;
    value_bits = pool.layout.values.bits;
    head = pool.Keys(view.task.slot, TaskView::PageOf(unit), 0) +
           view.task.kv_head * static_cast<unsigned>(Layout().Bytes());
  }

  // With the sizes known here, most of an address is a constant.
  NYBBLE_DEVICE HeadLayout Layout() const {
    return {{kChannels, kPageTokens, key_bits}, {kPageTokens, kChannels, value_bits}};
  }

  template <int kBits>
  NYBBLE_DEVICE RawPatch Keys(int patch) const {
    return LoadPatch<kBits>(head, Layout().keys, patch * kPatchSize, token, INT32_MAX);
  }
  template <int kBits>
  NYBBLE_DEVICE RawPatch Values(int patch) const {
    return LoadPatch<kBits>(head + Layout().keys.Bytes(), Layout().values, token,
                            patch * kPatchSize, filled);
  }

  const std::byte* head;
  int key_bits;
  int value_bits;
  int token;
  int filled;
};

// The queries of one warp: kTiles tiles, from the task's query `first`.
template <int kPatches, int kTiles>
struct WarpQueries {
  NYBBLE_DEVICE WarpQueries(const AttendOp& op, const TaskView& view, int first_query)
      : first(first_query) {
    NYBBLE_UNROLL
    for (int i = 0; i < kTiles; ++i) tiles[i].Start(op, view, first + i * kPatchVectors);
  }

  // `keys(p)` and `values(p)` give the unit's patches.
  template <typename Keys>
  NYBBLE_DEVICE void Score(Keys keys, PatchSums (&scores)[kTiles]) const {
    NYBBLE_UNROLL
    for (int p = 0; p < kPatches; ++p) {
      const Patch patch = keys(p);
      NYBBLE_UNROLL
      for (int i = 0; i < kTiles; ++i) MultiplyPatch(patch, tiles[i].queries[p], scores[i]);
    }
  }

  template <typename Values>
  NYBBLE_DEVICE void AddValues(const AttendOp& op, const TaskView& view, int unit,
                               PatchSums (&scores)[kTiles], Values values) {
    if (!view.IsPlain(op, unit)) {
      NYBBLE_UNROLL
      for (int i = 0; i < kTiles; ++i) {
        QueryTile<kPatches>::Mask(op, view, first + i * kPatchVectors, unit, scores[i]);
      }
    }
    Octet weights[kTiles];
    NYBBLE_UNROLL
    for (int i = 0; i < kTiles; ++i) weights[i] = tiles[i].Weigh(scores[i]);
    NYBBLE_UNROLL
    for (int p = 0; p < kPatches; ++p) {
      const Patch patch = values(p);
      NYBBLE_UNROLL
      for (int i = 0; i < kTiles; ++i) MultiplyPatch(patch, weights[i], tiles[i].sums[p]);
    }
  }

  NYBBLE_DEVICE void Finish(const AttendArgs& args, const TaskView& view) {
    NYBBLE_UNROLL
    for (int i = 0; i < kTiles; ++i) tiles[i].Finish(args, view, first + i * kPatchVectors);
  }

  int first;
  QueryTile<kPatches> tiles[kTiles];
};

NYBBLE_DEVICE const AttentionTask* TasksAt(const AttendArgs& args, size_t offset) {
  return reinterpret_cast<const AttentionTask*>(args.plan + offset);
}

// Values are loaded along with keys of up to 4 bits. Wider keys must first free their registers.
template <int kKeyBits, int kValueBits, int kPatches, int kTiles>
NYBBLE_DEVICE void AttendUnit(const AttendOp& op, const TaskView& view, int unit,
                              UnitSource<kPatches> source, WarpQueries<kPatches, kTiles>& queries) {
  source.key_bits = ExactBits<kKeyBits>(source.key_bits);  // A constant needs no register.
  source.value_bits = ExactBits<kValueBits>(source.value_bits);
  RawPatch keys[kPatches];
  RawPatch values[kPatches];
  const auto load_values = [&] {
    NYBBLE_UNROLL
    for (int p = 0; p < kPatches; ++p) values[p] = source.template Values<kValueBits>(p);
  };
  NYBBLE_UNROLL
  for (int p = 0; p < kPatches; ++p) keys[p] = source.template Keys<kKeyBits>(p);
  if constexpr (kKeyBits == 4) load_values();
  PatchSums scores[kTiles];
  queries.Score([&](int p) { return UnpackPatch<kKeyBits>(keys[p], source.key_bits); }, scores);
  if constexpr (kKeyBits != 4) load_values();
  queries.AddValues(op, view, unit, scores,
                    [&](int p) { return UnpackPatch<kValueBits>(values[p], source.value_bits); });
}

// Three blocks to a multiprocessor, where the registers allow it without spilling.
template <int kPatches, int kTiles>
__global__ void __launch_bounds__(kNarrowWarps* kWarpLanes, kTiles == 1 && kPatches != 3 ? 3 : 2)
    NarrowAttention(const __grid_constant__ AttendArgs args) {
  const auto plan = Load<PlanHeader>(args.plan);
  WaitForPriorKernel();
  // Adjacent tasks go to different blocks, so that a few of them spread over the GPU.
  const int blocks = static_cast<int>(gridDim.x);
  for (int index = Warp() * blocks + static_cast<int>(blockIdx.x); index < plan.narrow;
       index += kNarrowWarps * blocks) {
    // On Hopper one tile spills without a copy of its task, and two tiles with it.
    std::conditional_t<kTiles == 1, const AttentionTask, const AttentionTask&> task =
        TasksAt(args, plan.NarrowOffset())[index];
    const TaskView view(args.op, task);
    WarpQueries<kPatches, kTiles> queries(args.op, view, 0);
    for (int unit = view.first_unit; unit < view.end_unit; ++unit) {
      const UnitSource<kPatches> source(args.op, view, unit);
      if (source.key_bits <= 4) {
        AttendUnit<4, 4>(args.op, view, unit, source, queries);
      } else if (source.value_bits == 4) {
        AttendUnit<8, 4>(args.op, view, unit, source, queries);
      } else if (source.value_bits == 8) {
        AttendUnit<8, 8>(args.op, view, unit, source, queries);
      } else {
        AttendUnit<kOpenBits, kOpenBits>(args.op, view, unit, source, queries);
      }
    }
    queries.Finish(args, view);
  }
}

// There is a warp for each patch of a unit's keys and values.
constexpr int WideWarps(int patches) { return patches == 2 ? 4 : 8; }

// Two units of unpacked patches alternate in shared memory: [2][keys, values][kPatches].
struct SharedPatch {
  Wide<Half2, 4> operands[4][kWarpLanes];
};

// While the block multiplies one unit, each warp's patch of the next is on its way to registers.
template <int kPatches>
NYBBLE_DEVICE void AttendWide(const AttendArgs& args, const TaskView& view) {
  constexpr int kTiles = kWideQueries / kPatchVectors / WideWarps(kPatches);
  const bool unpacks = Warp() < 2 * kPatches;
  RawPatch raw = {};
  int raw_bits = 0;
  const auto fetch = [&](int unit) {
    if (!unpacks || unit == view.end_unit) return;
    const UnitSource<kPatches> source(args.op, view, unit);
    raw_bits = Warp() < kPatches ? source.key_bits : source.value_bits;
    WithBits(raw_bits, [&](auto bits) {
      constexpr int kBits = decltype(bits)::kBits;
      raw = Warp() < kPatches ? source.template Keys<kBits>(Warp())
                              : source.template Values<kBits>(Warp() - kPatches);
    });
  };

  fetch(view.first_unit);
  WarpQueries<kPatches, kTiles> queries(args.op, view, Warp() * kTiles * kPatchVectors);
  for (int unit = view.first_unit; unit < view.end_unit; ++unit) {
    SharedPatch* shared =
        reinterpret_cast<SharedPatch*>(SharedMemory()) + (unit & 1) * 2 * kPatches;
    if (unpacks) {
      WithBits(raw_bits, [&](auto bits) {
        const Patch patch = UnpackPatch<decltype(bits)::kBits>(raw, raw_bits);
        NYBBLE_UNROLL
        for (int i = 0; i < 4; ++i)
          shared[Warp()].operands[i][Lane()] = patch.operands[i / 2][i % 2];
      });
    }
    fetch(unit + 1);
    __syncthreads();
    if (queries.first >= view.task.queries) continue;
    const auto read = [&](int p) {
      Patch patch;
      NYBBLE_UNROLL
      for (int i = 0; i < 4; ++i) patch.operands[i / 2][i % 2] = shared[p].operands[i][Lane()];
      return patch;
    };
    PatchSums scores[kTiles];
    queries.Score(read, scores);
    queries.AddValues(args.op, view, unit, scores, [&](int p) { return read(kPatches + p); });
  }
  queries.Finish(args, view);
  __syncthreads();
}

template <int kPatches>
__global__ void __launch_bounds__(WideWarps(kPatches) * kWarpLanes, 1)
    WideAttention(const __grid_constant__ AttendArgs args) {
  const auto plan = Load<PlanHeader>(args.plan);
  WaitForPriorKernel();
  for (unsigned index = blockIdx.x; static_cast<int>(index) < plan.wide; index += gridDim.x) {
    AttendWide<kPatches>(args, TaskView(args.op, TasksAt(args, plan.WideOffset())[index]));
  }
}

constexpr int kMergeWarps = 8;

// The least blocks of the merge to a multiprocessor, where 0 leaves it to the compiler. For sm_100
// the compiler would choose three, and spill.
#if __CUDA_ARCH__ == 1000
constexpr int kLeastMergeBlocks = 2;
#else
constexpr int kLeastMergeBlocks = 0;
#endif

// Four channels of a partial result.
struct Partial {
  NYBBLE_DEVICE void Merge(const Partial& other) {
    const float new_peak = fmaxf(peak, other.peak);
    const float ours = Exp2(peak - new_peak);
    const float theirs = Exp2(other.peak - new_peak);
    NYBBLE_UNROLL
    for (int i = 0; i < 4; ++i) sums.at[i] = sums.at[i] * ours + other.sums.at[i] * theirs;
    weight = weight * ours + other.weight * theirs;
    peak = new_peak;
  }

  Floats4 sums = {};
  float peak = kNoPeak;
  float weight = 0;
};

// A block takes a query, a warp every eighth of its splits, and a lane 4 channels.
__global__ void __launch_bounds__(kMergeWarps* kWarpLanes, kLeastMergeBlocks)
    MergeAttention(const __grid_constant__ AttendArgs args) {
  const auto plan = Load<PlanHeader>(args.plan);
  WaitForPriorKernel();
  const int size = args.op.heads.head_size;
  const int channel = min(4 * Lane(), size - 4);
  auto* shared = reinterpret_cast<Partial*>(SharedMemory());
  for (unsigned index = blockIdx.x; static_cast<int>(index) < plan.merges; index += gridDim.x) {
    const auto task = Load<MergeTask>(args.plan + sizeof(PlanHeader) + index * sizeof(MergeTask));
    const auto read = [&](const float* stored) {
      const auto tail = Load<Wide<float, 2>>(stored + size);
      return Partial{Load<Floats4>(stored + channel), tail.at[0], tail.at[1]};
    };
    const size_t query = static_cast<size_t>(task.row) * args.op.heads.query_heads + task.head;
    float* so_far = args.totals + query * PartialFloats(size);
    Partial total;
    if (Warp() == 0 && args.pass.reads_totals) total = read(so_far);
    ForEachFetched(
        Warp(), task.splits, kMergeWarps,
        [&](int split) {
          return read(args.partials +
                      static_cast<size_t>(task.first_partial + split) * PartialFloats(size));
        },
        [&](int, const Partial& partial) { total.Merge(partial); });
    shared[Thread()] = total;
    __syncthreads();
    if (Warp() == 0 && 4 * Lane() < size) {
      for (int warp = 1; warp < min(task.splits, kMergeWarps); ++warp) {
        total.Merge(shared[warp * kWarpLanes + Lane()]);
      }
      if (!args.pass.writes_totals) {
        WriteAttended(args.op, task.row, task.head, channel, total.sums, total.weight);
      } else {
        Store(so_far + channel, total.sums);
        if (Lane() == 0) Store(so_far + size, Wide<float, 2>{total.peak, total.weight});
      }
    }
    __syncthreads();
  }
}

template <int kPatches>
Kernel<AttendArgs> DescribeNarrow(int queries) {
  return {queries == kPatchVectors ? KernelAddress<NarrowAttention<kPatches, 1>>()
                                   : KernelAddress<NarrowAttention<kPatches, 2>>(),
          kNarrowWarps * kWarpLanes};
}

template <int kPatches>
Kernel<AttendArgs> DescribeWide() {
  return {KernelAddress<WideAttention<kPatches>>(), WideWarps(kPatches) * kWarpLanes,
          4 * kPatches * sizeof(SharedPatch)};
}

}  // namespace

Kernel<AttendArgs> NarrowAttentionKernel(int head_size, int queries) {
  if (head_size == 64) return DescribeNarrow<2>(queries);
  return head_size == 96 ? DescribeNarrow<3>(queries) : DescribeNarrow<4>(queries);
}

Kernel<AttendArgs> WideAttentionKernel(int head_size) {
  if (head_size == 64) return DescribeWide<2>();
  return head_size == 96 ? DescribeWide<3>() : DescribeWide<4>();
}

Kernel<AttendArgs> MergeAttentionKernel() {
  constexpr int kThreads = kMergeWarps * kWarpLanes;
  return {KernelAddress<MergeAttention>(), kThreads, kThreads * sizeof(Partial)};
}

}  // namespace nybble::cuda
