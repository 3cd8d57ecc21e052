#include <vector>

#include "absl/log/check.h"
#include "common/base/rounding.h"
#include "kernels/check/recurrent_layer.h"
#include "tests/gpu/gpu_bench.h"

namespace nybble {
namespace {

using kernel_checks::RandomValues;

// The microseconds of one layer, for `sequences` runs of `tokens` rows. Layers take turns until
// they have touched as many "states" as requested, so that none finds its own in L2.
double TimeLayer(const cuda::CudaDevice& device, const Json& request, int sequences, int tokens) {
  const DeltaHeads heads = {.value_heads = request.at("value_heads"),
                            .values_per_key = request.at("values_per_key"),
                            .key_size = request.at("key_size"),
                            .value_size = request.at("value_size")};
  const int rows = sequences * tokens;
  const int layers = DivideUp(request.at("states").get<int>(), sequences);
  kernel_checks::Workbench bench(*device.backend);
  DeltaRuleOp op = kernel_checks::RandomDeltaRule(bench, heads);
  op.qkv = bench.NewTensor(RandomValues(size_t{1} * rows * heads.channels(), 1), heads.channels());
  op.gates = bench.NewTensor(RandomValues(rows * 2 * heads.value_heads, 2), 2 * heads.value_heads);
  op.out = bench.NewTensor(rows, heads.value_heads * heads.value_size);

  std::vector<kernel_checks::TokenRun> runs;
  for (int i = 0; i < sequences; ++i) runs.push_back({.count = tokens, .from = i, .own = i});
  op.state = kernel_checks::NewStateAccess(bench, runs, {});
  std::vector<DeltaRuleOp> ops(layers, op);
  for (DeltaRuleOp& layer : ops) {
    layer.state.states = bench.memory().NewTable<float>(sequences, heads.StateFloats());
  }
  CHECK_OK(bench.status());
  const GraphRecorder::Graph graph = Recorded(device, [&] {
    for (const DeltaRuleOp& layer : ops) bench.Run(layer);
  });
  return TimeInTurn(device, {graph}, request.at("rounds")).front() / layers;
}

}  // namespace

Json BenchDeltaRule(const Json& request) {
  const cuda::CudaDevice device = cuda::OpenCudaDevice({}).value();
  Json result;
  for (const int batch : request.at("batches")) {
    result["decode_microseconds"].push_back(TimeLayer(device, request, batch, 1));
  }
  result["prefill_microseconds"] = TimeLayer(device, request, 1, request.at("chunk"));
  return result;
}

}  // namespace nybble
