#include "shard/blocks/mixer_output.h"

namespace nybble::blocks {

int LastStateWriter(const ModelConfig& config) {
  int layer = config.layer_count() - 1;
  while (config.layers[layer].attention.kv_source) --layer;
  return layer;
}

MixerOutput::MixerOutput(std::string_view module, int inputs, load::Range cols, bool has_bias,
                         const BlockSite& site) {
  ShardPlan& plan = site.plan;
  const load::LinearWeights& out =
      site.locator.Linear({{{site.Module(module), plan.config.hidden_size, site.AllHidden()}},
                           inputs,
                           {cols},
                           has_bias});
  projection_ = plan.DeclareProjection(
      out, plan.workspace.DeclareLinearInput("mixed", out.inputs()), site.out);
  if (site.layer == LastStateWriter(plan.config)) {
    scored_in_ = plan.workspace.DeclareLinearInput("scored mixed", out.inputs());
  }
}

Tensor MixerOutput::Enqueue(const Pass& pass, const Tensor& in) const {
  if (scored_in_ && pass.batch.scored.size < pass.batch.rows.size) {
    return pass.Project(projection_, pass.ScoredRowsOf(in, *scored_in_));
  }
  return pass.Project(projection_, in);
}

}  // namespace nybble::blocks
