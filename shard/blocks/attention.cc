#include "shard/blocks/attention.h"

#include <vector>

namespace nybble::blocks {

namespace {

using Sources = std::vector<load::LinearSource>;

// Falcon stores, for each KV head in turn, its query heads, its key and its value.
Sources ByKvHead(const load::LinearSource& fused, const AttentionSpec& spec, int query_heads,
                 const load::HeadShare& share) {
  const int group = query_heads / spec.kv_heads;
  Sources sources;
  const auto add_head = [&](int kv_head, int place) {
    const load::Range head = load::Range{place, place + 1}.Plus(kv_head * (group + 2));
    sources.push_back({fused.module, fused.outputs, {head.Times(spec.head_size)}});
  };
  for (int head = share.query_heads.begin; head < share.query_heads.end; ++head) {
    add_head(head / group, head % group);
  }
  for (const int place : {group, group + 1}) {
    for (int head = share.kv_heads.begin; head < share.kv_heads.end; ++head) add_head(head, place);
  }
  return sources;
}

// The stored rows that give this shard's queries, then its keys, then its values.
Sources QkvSources(const AttentionSpec& spec, const BlockSite& site, const load::HeadShare& share) {
  const int query_heads = site.plan.config.query_heads;
  const int queries = query_heads * spec.head_size;
  const int keys = spec.kv_heads * spec.head_size;
  const load::Range query_rows = share.query_heads.Times(spec.head_size);
  const load::Range key_rows = share.kv_heads.Times(spec.head_size);
  if (spec.kv_source) return {{site.Module(spec.query), queries, {query_rows}}};
  if (spec.fused_qkv.empty()) {
    return {{site.Module(spec.query), queries, {query_rows}},
            {site.Module(spec.key), keys, {key_rows}},
            {site.Module(spec.value), keys, {key_rows}}};
  }
  const load::LinearSource fused{site.Module(spec.fused_qkv), queries + 2 * keys, {query_rows}};
  if (spec.fused_by_kv_head) return ByKvHead(fused, spec, query_heads, share);
  return {fused,
          {fused.module, fused.outputs, {key_rows.Plus(queries)}},
          {fused.module, fused.outputs, {key_rows.Plus(queries + keys)}}};
}

std::vector<float> SlopesOf(const ModelConfig& config, load::Range heads) {
  if (config.alibi_slopes.empty()) return {};
  return {config.alibi_slopes.begin() + heads.begin, config.alibi_slopes.begin() + heads.end};
}

}  // namespace

int LastKvWriter(const ModelConfig& config) {
  int layer = config.layer_count() - 1;
  while (config.layers[layer].attention.kv_source) --layer;
  return layer;
}

Attention::Attention(const AttentionSpec& spec, const BlockSite& site)
    : spec_(spec), is_last_writer_(site.layer == LastKvWriter(site.plan.config)) {
  ShardPlan& plan = site.plan;
  const ModelConfig& config = plan.config;
  const load::HeadShare share = plan.slice.Heads(config.query_heads, spec.kv_heads);
  kind_ = plan.attention_kinds.Declare({share, spec.head_size, spec.window,
                                        site.layer > LastKvWriter(config),
                                        SlopesOf(config, share.query_heads)});
  kv_index_ =
      plan.DeclareKv(spec.kv_source.value_or(site.layer),
                     {.window = spec.window,
                      .kv_heads = share.kv_heads.size(),
                      .most_kv_heads = plan.slice.MostKvHeads(config.query_heads, spec.kv_heads),
                      .head_size = spec.head_size});

  load::WeightLocator& locator = site.locator;
  const load::LinearWeights& qkv = locator.Linear(
      {QkvSources(spec, site, share), config.hidden_size, site.AllHidden(), spec.qkv_bias});
  qkv_ = plan.DeclareProjection(qkv, site.in,
                                plan.workspace.DeclareLinearOutput("projected", qkv.outputs()));
  query_norm_ = &locator.Norm(site.prefix, spec.query_norm, spec.head_size);
  key_norm_ =
      &locator.Norm(site.prefix, spec.kv_source ? NormSpec() : spec.key_norm, spec.head_size);
  if (!spec.sinks.empty()) {
    sinks_ = &locator.PartOfVector(site.Module(spec.sinks), config.query_heads, share.query_heads);
  }
  if (spec.kv_source) {  // Published checkpoints have these even so.
    for (const std::string_view unused : {spec.key, spec.value, spec.key_norm.name}) {
      locator.Skip(site.Module(unused));
    }
  }

  const load::LinearWeights& out =
      locator.Linear({{{site.Module(spec.out), config.hidden_size, site.AllHidden()}},
                      config.query_heads * spec.head_size,
                      {share.query_heads.Times(spec.head_size)},
                      spec.out_bias});
  out_ = plan.DeclareProjection(out, plan.workspace.DeclareLinearInput("attended", out.inputs()),
                                site.out);
  if (is_last_writer_) {
    scored_attended_ = plan.workspace.DeclareLinearInput("scored attended", out.inputs());
  }
}

Tensor Attention::Enqueue(const Pass& pass, const Tensor& in) const {
  const Batch& batch = pass.batch;
  const HeadSlice& heads = pass.plan.attention_kinds.heads(kind_);
  const bool queries_only = spec_.kv_source.has_value();
  const Tensor qkv = pass.Project(qkv_, in);
  if (query_norm_->kind != NormKind::kNone) {
    pass.backend.Run(HeadNormOp{.heads = heads,
                                .qkv = qkv,
                                .epsilon = query_norm_->epsilon,
                                .query_weight = query_norm_->weight.values,
                                .key_weight = key_norm_->weight.values,
                                .queries_only = queries_only,
                                .norms_values = spec_.norms_values});
  }
  const KvView pages = pass.cache.Layer(kv_index_, batch.reads_host_pages);
  pass.backend.Run(WriteKvOp{.rows = batch.rows,
                             .heads = heads,
                             .qkv = qkv,
                             .rotations = pass.plan.rotations.Of(spec_.rope),
                             .cache = pages,
                             .query_growth = spec_.query_growth,
                             .query_growth_length = spec_.query_growth_length,
                             .queries_only = queries_only});
  if (is_last_writer_ && batch.scored.size == 0) return {};

  Tensor attended = pass.plan.workspace.Get(out_.in, in.rows);
  pass.backend.Run(AttendOp{.rows = batch.rows,
                            .heads = heads,
                            .qkv = qkv,
                            .cache = pages,
                            .out = attended,
                            .window = spec_.window,
                            .slopes = pass.plan.attention_kinds.slopes(kind_),
                            .score_scale = spec_.score_scale,
                            .score_cap = spec_.score_cap,
                            .kind = kind_,
                            .sinks = ValuesOf(sinks_)});
  if (is_last_writer_ && batch.scored.size < batch.rows.size) {
    attended = pass.ScoredRowsOf(attended, scored_attended_);
  }
  return pass.Project(out_, attended);
}

}  // namespace nybble::blocks
