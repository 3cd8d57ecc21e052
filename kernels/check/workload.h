// The kernels, formats and shapes that are to be checked.
#ifndef NYBBLE_KERNELS_CHECK_WORKLOAD_H_
#define NYBBLE_KERNELS_CHECK_WORKLOAD_H_

#include <optional>
#include <vector>

#include "common/model/kv_format.h"
#include "kernels/backend/backend.h"
#include "kernels/check/attention_layer.h"
#include "kernels/check/recurrent_layer.h"

namespace nybble::kernel_checks {

struct LinearShape {
  MatrixSpec spec;
  int most_rows = 0;
  int first_output = 0;  // Its column in a tensor that it shares. Alignment can decide the kernel.
  bool same_on_all_shards = false;  // As in LinearOp. No fall-back takes it off its kernel.

  bool operator==(const LinearShape&) const = default;
};

// A bank. Its products are checked with both forms of input, with a bias, and accumulating.
struct BankShape {
  MatrixSpec spec;
  int per_row = 1;  // As in Choices.

  bool operator==(const BankShape&) const = default;
};

// A router, with the options of RouteOp, and the grouping and combining of what it chooses.
struct RoutingShape {
  Routing routing;
  int experts = 0;  // Of all shards.
  int first_expert = 0;
  int member_count = 0;

  bool operator==(const RoutingShape&) const = default;
};

// One kind of attention layer. Its options are named as in WriteKvOp and AttendOp.
struct AttentionShape {
  Heads heads;
  KvFormat format = KvFormat::kFp16;
  int rotary = 0;  // The channels that RoPE turns, or 0 without RoPE.
  bool windowed = false;
  bool alibi = false;
  bool host_tier = false;
  std::optional<float> score_scale;
  float score_cap = 0;
  bool grows_queries = false;
  bool queries_only = false;  // Layers that reuse this kind's keys and values are checked too.
  bool sinks = false;

  bool operator==(const AttentionShape&) const = default;
};

// Whatever is empty, 0 or false is left out. There is at least one linear and one attention.
//
// Operations on rows are cheap, so each is checked with all of its options: embeddings with a
// scale, norms with a normalized and scaled addend, on column slices, without an output and from
// zero, activations with a multiplier, gathers for a bank, and head norms with values and with
// queries only.
struct Workload {
  WorkLimits limits;  // What the back end has reserved for. Sampling follows its vocabulary.

  // The check of graph replays uses the first linear's format and the first attention's heads, and
  // with routings, the first bank's format.
  std::vector<LinearShape> linears;
  std::vector<AttentionShape> attentions;
  std::vector<MatrixSpec> embeddings;
  std::vector<BankShape> banks;
  std::vector<RoutingShape> routings;  // Only with banks.
  std::vector<RecurrenceShape> recurrences;

  int hidden_size = 0;
  int mlp_size = 0;
  int gathered_inputs = 0;
  std::vector<NormKind> norms;
  std::vector<Activation> activations;
  bool head_norms = false;  // Checked at each attention's head size.
  bool adds = false;
  bool caps = false;   // CapOp
  bool gates = false;  // GateOp. With a norm, it is checked on each delta rule's heads.
};

// Every kernel and format of a back end, at small and awkward sizes.
Workload EveryKernel(const BackendTraits& traits);

}  // namespace nybble::kernel_checks

#endif  // NYBBLE_KERNELS_CHECK_WORKLOAD_H_
