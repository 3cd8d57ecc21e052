// The gated delta rule. The columns of a head's state do not depend on each other, so a block takes
// kDeltaColumns of them through all rows of a run, and keeps them in registers meanwhile.
//
// A team of 8 lanes owns two columns, and each lane an eighth of their keys. So a sum over the keys
// takes three shuffles, and each key that is read from shared memory serves two columns.
//
// Rows come in tiles of one row for each team. A team normalizes its row and leaves it in shared
// memory, and then starts to load its row of the next tile, which arrives while the block works
// through this one.
//
// With S the state before a row, the row's result is found without waiting for the new state:
//
//     change = strength * (value - decay * k S)
//     out = decay * q S + (q . k) * change
//     S = decay * S + outer(k, change)
//
// Products and sums are fused by hand, so that no copy of an unrolled loop rounds differently.

#include "kernels/cuda/recurrence_kernels.h"
#include "kernels/cuda/thread_tools.cuh"

namespace nybble::cuda {
namespace {

constexpr int kTeamLanes = 8;
constexpr int kTeamColumns = 2;
constexpr int kTeams = kDeltaColumns / kTeamColumns;
constexpr int kThreads = kTeams * kTeamLanes;
constexpr int kTileRows = kTeams;
constexpr int kKeysPerQuad = 4 * kTeamLanes;  // A team's keys, for each Floats4 of a lane.
static_assert(kDeltaColumns == 4 * kTeamLanes, "A lane loads four of a row's values.");

using TeamColumns = Wide<float, kTeamColumns>;

NYBBLE_DEVICE int Team() { return Thread() / kTeamLanes; }
NYBBLE_DEVICE int TeamLane() { return Thread() % kTeamLanes; }
NYBBLE_DEVICE int Head() { return static_cast<int>(blockIdx.y); }

// Where this block's columns start among those of all value heads.
NYBBLE_DEVICE int FirstColumn(const DeltaRuleOp& op) {
  return Head() * op.heads.value_size + static_cast<int>(blockIdx.x) * kDeltaColumns;
}

// One lane's share of a query, a key or a column of the state.
template <int kQuads>
struct Share {
  Floats4 quads[kQuads];
};

// `vector` has all keys. The lanes of a team take adjacent quads.
template <int kQuads>
NYBBLE_DEVICE Share<kQuads> LoadShare(const float* vector) {
  Share<kQuads> share;
  NYBBLE_UNROLL
  for (int quad = 0; quad < kQuads; ++quad) {
    share.quads[quad] = Load<Floats4>(vector + quad * kKeysPerQuad + 4 * TeamLane());
  }
  return share;
}

template <int kQuads>
NYBBLE_DEVICE void StoreScaledShare(const Share<kQuads>& share, float factor, float* vector) {
  NYBBLE_UNROLL
  for (int quad = 0; quad < kQuads; ++quad) {
    Floats4 scaled = share.quads[quad];
    NYBBLE_UNROLL
    for (float& value : scaled.at) value *= factor;
    Store(vector + quad * kKeysPerQuad + 4 * TeamLane(), scaled);
  }
}

// The whole warp calls this together. All lanes of a team get the same bits.
template <int kQuads>
NYBBLE_DEVICE float Dot(const Share<kQuads>& a, const Share<kQuads>& b) {
  float sum = 0;
  NYBBLE_UNROLL
  for (int quad = 0; quad < kQuads; ++quad) {
    NYBBLE_UNROLL
    for (int i = 0; i < 4; ++i) sum = fmaf(a.quads[quad].at[i], b.quads[quad].at[i], sum);
  }
  NYBBLE_UNROLL
  for (int distance = 1; distance < kTeamLanes; distance *= 2) {
    sum += __shfl_xor_sync(kAllLanes, sum, distance);
  }
  return sum;
}

// One lane's share of a row, as it is in global memory.
template <int kQuads>
struct FetchedRow {
  Share<kQuads> query;
  Share<kQuads> key;
  Floats4 values;
  float b;
  float a;
  StateStores stores;
};

template <int kQuads>
NYBBLE_DEVICE FetchedRow<kQuads> FetchRow(const DeltaRuleOp& op, int row) {
  constexpr int kKeySize = kQuads * kKeysPerQuad;
  const int all_keys = op.heads.key_heads() * kKeySize;
  const float* qkv = RowOf<float>(op.qkv, row);
  const float* query = qkv + op.heads.KeyHeadOf(Head()) * kKeySize;
  const float* gates = RowOf<float>(op.gates, row) + Head();
  return {LoadShare<kQuads>(query),
          LoadShare<kQuads>(query + all_keys),
          Load<Floats4>(qkv + 2 * all_keys + FirstColumn(op) + 4 * TeamLane()),
          gates[0],
          gates[op.heads.value_heads],
          op.state.stores.data[row]};
}

// A row in shared memory, with all that does not depend on the state worked out.
template <int kQuads>
struct alignas(Floats4) PreparedRow {
  float query[kQuads * kKeysPerQuad];
  float key[kQuads * kKeysPerQuad];
  float values[kDeltaColumns];
  float decay;
  float strength;
  float query_dot_key;
  StateStores stores;
};

// NaN stays NaN.
NYBBLE_DEVICE float Softplus(float x) { return fmaxf(x, 0) + log1pf(Exp2(-kLog2E * fabsf(x))); }

template <int kQuads>
NYBBLE_DEVICE void Prepare(const FetchedRow<kQuads>& row, float decay_rate, float decay_bias,
                           PreparedRow<kQuads>& prepared) {
  const float key_factor = rsqrtf(Dot(row.key, row.key) + kDeltaNormEpsilon);
  const float query_factor =
      rsqrtf((Dot(row.query, row.query) + kDeltaNormEpsilon) * (kQuads * kKeysPerQuad));
  const float query_dot_key = Dot(row.query, row.key) * query_factor * key_factor;
  StoreScaledShare(row.query, query_factor, prepared.query);
  StoreScaledShare(row.key, key_factor, prepared.key);
  Store(prepared.values + 4 * TeamLane(), row.values);
  if (TeamLane() != 0) return;
  prepared.decay = Exp2(-kLog2E * decay_rate * Softplus(row.a + decay_bias));
  prepared.strength = __fdividef(1, 1 + Exp2(-kLog2E * row.b));
  prepared.query_dot_key = query_dot_key;
  prepared.stores = row.stores;
}

// One lane's share of its team's columns. In memory, a block's part of a state is
// [kTeamColumns][kQuads][kThreads] of Floats4, so that each access of a warp is contiguous.
template <int kQuads>
class LaneState {
 public:
  NYBBLE_DEVICE void LoadFrom(const DeltaRuleOp& op, int state) {
    if (state == kNoState) return;
    ForEachQuad(op, state, [](Floats4& held, const Floats4& stored) { held = stored; });
  }

  NYBBLE_DEVICE void StoreTo(const DeltaRuleOp& op, int state) {
    if (state == kNoState) return;
    ForEachQuad(op, state, [](const Floats4& held, Floats4& stored) { stored = held; });
  }

  // Takes in one row, and returns its result.
  NYBBLE_DEVICE TeamColumns Advance(const PreparedRow<kQuads>& row) {
    const Share<kQuads> key = LoadShare<kQuads>(row.key);
    const Share<kQuads> query = LoadShare<kQuads>(row.query);
    const auto values = Load<TeamColumns>(row.values + kTeamColumns * Team());
    const float decay = row.decay;
    TeamColumns out;
    NYBBLE_UNROLL
    for (int col = 0; col < kTeamColumns; ++col) {
      Share<kQuads>& column = columns_[col];
      const float change = row.strength * fmaf(-decay, Dot(key, column), values.at[col]);
      out.at[col] = fmaf(row.query_dot_key, change, decay * Dot(query, column));
      NYBBLE_UNROLL
      for (int quad = 0; quad < kQuads; ++quad) {
        NYBBLE_UNROLL
        for (int i = 0; i < 4; ++i) {
          float& element = column.quads[quad].at[i];
          element = fmaf(key.quads[quad].at[i], change, decay * element);
        }
      }
    }
    return out;
  }

 private:
  template <typename Move>
  NYBBLE_DEVICE void ForEachQuad(const DeltaRuleOp& op, int state, Move move) {
    auto* part = reinterpret_cast<Floats4*>(op.state.states.Row(state) +
                                            FirstColumn(op) * kQuads * kKeysPerQuad);
    NYBBLE_UNROLL
    for (int i = 0; i < kTeamColumns * kQuads; ++i) {
      move(columns_[i / kQuads].quads[i % kQuads], part[i * kThreads + Thread()]);
    }
  }

  Share<kQuads> columns_[kTeamColumns] = {};
};

template <int kQuads>
__global__ void __launch_bounds__(kThreads) DeltaRule(const __grid_constant__ DeltaRuleOp op) {
  WaitForPriorKernel();
  auto* tile = reinterpret_cast<PreparedRow<kQuads>*>(SharedMemory());
  const StateRun run = op.state.runs.data[blockIdx.z];
  const int end = run.first_row + run.row_count;
  const float decay_rate = Exp2(kLog2E * op.decay_logs.data[Head()]);
  const float decay_bias = op.decay_biases.data[Head()];
  LaneState<kQuads> state;
  state.LoadFrom(op, run.from);

  // A warp shuffles as a whole, so its teams beyond the run's end repeat the last row.
  const int first_team_of_warp = Warp() * (kWarpLanes / kTeamLanes);
  FetchedRow<kQuads> fetched = {};
  const auto fetch_tile = [&](int first) {
    if (first + first_team_of_warp >= end) return;
    fetched = FetchRow<kQuads>(op, min(first + Team(), end - 1));
  };

  fetch_tile(run.first_row);
  for (int first = run.first_row; first < end; first += kTileRows) {
    if (first + first_team_of_warp < end) Prepare(fetched, decay_rate, decay_bias, tile[Team()]);
    __syncthreads();
    fetch_tile(first + kTileRows);
    for (int row = first; row < min(first + kTileRows, end); ++row) {
      const PreparedRow<kQuads>& prepared = tile[row - first];
      const StateStores stores = prepared.stores;
      const TeamColumns out = state.Advance(prepared);
      if (TeamLane() == 0) {
        Store(RowOf<float>(op.out, row) + FirstColumn(op) + kTeamColumns * Team(), out);
      }
      state.StoreTo(op, stores.own);
      state.StoreTo(op, stores.copy);
    }
    __syncthreads();
  }
}

template <int kKeySize>
Kernel<DeltaRuleOp> KernelForKeys() {
  constexpr int kQuads = kKeySize / kKeysPerQuad;
  return {KernelAddress<DeltaRule<kQuads>>(), kThreads, kTileRows * sizeof(PreparedRow<kQuads>)};
}

}  // namespace

Kernel<DeltaRuleOp> DeltaRuleKernel(int key_size) {
  if (key_size == 32) return KernelForKeys<32>();
  return key_size == 64 ? KernelForKeys<64>() : KernelForKeys<kMaxDeltaKeySize>();
}

}  // namespace nybble::cuda
