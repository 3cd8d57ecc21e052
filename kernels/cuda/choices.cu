#include "kernels/cuda/choice_kernels.h"
#include "kernels/cuda/thread_tools.cuh"

namespace nybble::cuda {
namespace {

constexpr int kMaxThreads = kMaxMembers;

struct alignas(16) Shared {
  std::byte for_reductions[kReduceBytes];
  float merits[kMaxExperts];        // A score plus its choice bias.
  float group_merits[kMaxExperts];  // Of the groups of a Routing.
  uint32_t
      of_member[kMaxMembers];  // First its count of choices, and then its next place in `order`.
  uint32_t places_taken;
  uint32_t blocks_taken;
};

NYBBLE_DEVICE Shared& TheShared() { return *reinterpret_cast<Shared*>(SharedMemory()); }

// A counting sort by one block. Atomics hand out the places, so it needs no prefix sum.
NYBBLE_DEVICE void GroupChoices(const Choices& choices, const Groups& groups) {
  Shared& shared = TheShared();
  // Other blocks of this launch may have written them, so they are read past the L1 cache.
  const auto member_of = [&](int choice) { return __ldcg(choices.members.data + choice); };
  shared.of_member[Thread()] = 0;
  if (Thread() == 0) shared.places_taken = shared.blocks_taken = 0;
  __syncthreads();
  ForEachInBlock(choices.count(), member_of, [&](int, int member) {
    if (member != kNoMember) atomicAdd(&shared.of_member[member], 1);
  });
  __syncthreads();

  if (const auto count = static_cast<int>(shared.of_member[Thread()]); count > 0) {
    const int block_rows = RowsOfClass(groups.row_class);
    const auto first = static_cast<int>(atomicAdd(&shared.places_taken, count));
    RowBlock* block = groups.blocks + atomicAdd(&shared.blocks_taken, DivideUp(count, block_rows));
    for (int row = 0; row < count; row += block_rows) {
      *block++ = {Thread(), first + row, min(block_rows, count - row)};
    }
    shared.of_member[Thread()] = first;
  }
  __syncthreads();
  if (Thread() == 0) *groups.block_count = static_cast<int>(shared.blocks_taken);
  ForEachInBlock(choices.count(), member_of, [&](int choice, int member) {
    if (member != kNoMember) groups.order[atomicAdd(&shared.of_member[member], 1)] = choice;
  });
}

__global__ void __launch_bounds__(kMaxThreads, 1) Group(const __grid_constant__ GroupArgs args) {
  WaitForPriorKernel();
  GroupChoices(args.choices, args.groups);
}

// The score of this thread's expert, or 0 for a thread without one.
NYBBLE_DEVICE float Score(const RouteOp& op) {
  const float logit = Thread() < op.logits.cols
                          ? RowOf<float>(op.logits, static_cast<int>(blockIdx.x))[Thread()]
                          : -INFINITY;
  if (op.routing.score == Routing::Score::kSigmoid) return 1 / (1 + Exp2(-kLog2E * logit));
  const float power = Exp2(kLog2E * (logit - ReduceBlock(logit, Max(), -INFINITY)));
  return power / ReduceBlock(power, Sum());
}

// Each thread puts its value at its own index of `values`. NaN would give two of them one rank.
NYBBLE_DEVICE void Publish(float value, float* values) {
  values[Thread()] = isnan(value) ? -INFINITY : value;
  __syncthreads();
}

// How many of `values` come before values[index]: the larger, and of the equal those with a lower
// index. From `count` up to a multiple of 4, they are -infinity.
NYBBLE_DEVICE int Rank(const float* values, int count, int index) {
  const float own = values[index];
  int rank = 0;
  for (int first = 0; first < count; first += 4) {
    const auto others = Load<Floats4>(values + first);
    NYBBLE_UNROLL
    for (int i = 0; i < 4; ++i) {
      rank += static_cast<int>(first + i < index ? others.at[i] >= own : others.at[i] > own);
    }
  }
  return rank;
}

// Lowers the merits of the experts outside the best groups to -infinity.
NYBBLE_DEVICE void ExcludeWorseGroups(const Routing& routing, int experts) {
  Shared& shared = TheShared();
  const int size = experts / routing.groups;
  float best = -INFINITY;
  float second = -INFINITY;
  for (int i = 0; Thread() < routing.groups && i < size; ++i) {
    const float merit = shared.merits[Thread() * size + i];
    second = fmaxf(second, fminf(best, merit));
    best = fmaxf(best, merit);
  }
  Publish(best + second, shared.group_merits);
  if (Thread() < experts &&
      Rank(shared.group_merits, routing.groups, Thread() / size) >= routing.chosen_groups) {
    shared.merits[Thread()] = -INFINITY;
  }
  __syncthreads();
}

// A thread takes an expert, and counts those that beat it. That finds all of a row's choices at
// once, where picking the best again and again would take a reduction for each.
NYBBLE_DEVICE void RouteRow(const RouteOp& op) {
  const Routing& routing = op.routing;
  const int experts = op.logits.cols;
  const int expert = min(Thread(), experts - 1);
  const float bias = op.choice_bias.data == nullptr ? 0 : op.choice_bias.data[expert];
  const float own_scale = op.expert_scales.data == nullptr ? 1 : op.expert_scales.data[expert];
  const float score = Score(op);
  const bool has_nan = __syncthreads_count(isnan(score)) != 0;

  Publish(Thread() < experts && !has_nan ? score + bias : -INFINITY, TheShared().merits);
  if (routing.chosen_groups < routing.groups) ExcludeWorseGroups(routing, experts);
  const int rank = Rank(TheShared().merits, experts, expert);
  const bool chosen = Thread() < experts && rank < routing.chosen;
  const float total = routing.renormalizes ? ReduceBlock(chosen ? score : 0, Sum()) + 1e-20F : 1;
  if (!chosen) return;
  const int choice = static_cast<int>(blockIdx.x) * routing.chosen + rank;
  const int member = expert - op.first_expert;
  op.choices.members.data[choice] =
      member >= 0 && member < op.choices.member_count ? member : kNoMember;
  op.weights.data[choice] = has_nan ? NAN : score / total * routing.scale * own_scale;
}

__global__ void __launch_bounds__(kMaxThreads, 1) Route(const __grid_constant__ RouteArgs args) {
  WaitForPriorKernel();
  RouteRow(args.op);
  if (args.groups.order == nullptr) return;
  __syncthreads();
  if (const uint32_t others = gridDim.x - 1; others > 0) {
    const bool last = Thread() == 0 && Arrive(args.arrivals, others) == others;
    if (__syncthreads_count(last) == 0) return;
  }
  GroupChoices(args.op.choices, args.groups);
}

// A thread takes 4 columns.
__global__ void Combine(const __grid_constant__ CombineOp op) {
  WaitForPriorKernel();
  const auto row = static_cast<int>(blockIdx.x);
  const int col = static_cast<int>(blockIdx.y) * kCombineColumns + 4 * Thread();
  if (col >= op.out.cols) return;
  struct Term {
    Floats4 values = {};
    float weight = 0;
  };
  float* out = RowOf<float>(op.out, row) + col;
  Floats4 sums = op.accumulates ? Load<Floats4>(out) : Floats4{};
  ForEachFetched(
      row * op.choices.per_row, (row + 1) * op.choices.per_row, 1,
      [&](int choice) {
        if (op.choices.members.data[choice] == kNoMember) return Term();
        return Term{Load<Floats4>(RowOf<float>(op.in, choice) + col), op.weights.data[choice]};
      },
      [&](int, const Term& term) {
        NYBBLE_UNROLL
        for (int i = 0; i < 4; ++i) sums.at[i] += term.weight * term.values.at[i];
      });
  Store(out, sums);
}

}  // namespace

Kernel<GroupArgs> GroupKernel() { return {KernelAddress<Group>(), kMaxThreads, sizeof(Shared)}; }
Kernel<RouteArgs> RouteKernel() { return {KernelAddress<Route>(), kMaxThreads, sizeof(Shared)}; }
Kernel<CombineOp> CombineKernel() { return {KernelAddress<Combine>(), kCombineColumns / 4}; }

}  // namespace nybble::cuda
