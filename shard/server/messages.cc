#include "shard/server/messages.h"

#include <utility>
#include <vector>

namespace nybble::shard {
namespace {

namespace wire = shard::v1;

SamplingParams FromWire(const wire::Sampling& message) {
  std::vector<TokenBias> logit_bias;
  for (const auto& [id, bias] : message.logit_bias()) logit_bias.push_back({id, bias});
  std::vector<TokenBias> sequence_bias;
  for (const auto& entry : message.sequence_bias())
    sequence_bias.push_back({entry.id(), entry.bias()});
  SamplingKnobs knobs;
  message.knobs().copy(reinterpret_cast<char*>(&knobs), sizeof(knobs));
  return {.knobs = knobs,
          .seed = message.seed(),
          .choice_index = message.choice_index(),
          .min_new_tokens = message.min_new_tokens(),
          .stop_token_ids = {message.stop_token_ids().begin(), message.stop_token_ids().end()},
          .top_n = message.top_n(),
          .logit_bias = std::move(logit_bias),
          .only_biased = message.only_biased(),
          .banned = {message.banned().begin(), message.banned().end()},
          .sequence_bias = std::move(sequence_bias)};
}

}  // namespace

void ToWire(const ShardReport& report, wire::Hello& hello) {
  hello.set_protocol_version(kShardProtocolVersion);
  hello.set_rank(report.rank);
  hello.set_shard_count(report.shard_count);
  hello.set_max_prefill_tokens(report.max_prefill_tokens);
  hello.set_max_sequences(report.max_sequences);
  hello.set_device(report.device);
  hello.set_weight_format(WeightFormatName(report.weight_format));
  hello.set_head_format(WeightFormatName(report.head_format));
  hello.set_cache_format(KvFormatName(report.cache_format));
  hello.set_query_heads(report.query_heads);
  hello.set_kv_heads(report.kv_heads);
  hello.set_weights_checksum(report.weights_checksum);
  hello.set_weight_bytes(report.weight_bytes);
  hello.set_workspace_bytes(report.workspace_bytes);
}

void ToWire(const ShardReport& report, wire::Ready& ready) {
  wire::Capacity& capacity = *ready.mutable_capacity();
  capacity.set_slots(report.capacity.slots);
  capacity.set_open_pages(report.capacity.open_pages);
  capacity.set_sealed_pages(report.capacity.sealed_pages);
  capacity.set_seals_pages(report.capacity.seals_pages);
  capacity.set_max_step_tokens(report.capacity.max_step_tokens);
  capacity.set_max_total_tokens(report.capacity.max_total_tokens);
  for (const StateGroup& group : report.capacity.groups) {
    capacity.add_groups()->set_window(group.window);
  }
  capacity.set_host_pages(report.capacity.host_pages);
  capacity.set_attention_depth(report.capacity.attention_depth);
  capacity.set_prefers_whole_chunks(report.capacity.prefers_whole_chunks);
  capacity.set_rope_switch_length(report.capacity.rope_switch_length);
  ready.set_host_cache_bytes(report.host_cache_bytes);
  ready.set_cache_bytes(report.cache_bytes);
}

void ToWire(const StepResult& result, wire::StepResult& message) {
  message.set_id(result.id);
  for (const ScoredToken& token : result.tokens) {
    wire::ScoredToken& scored = *message.add_tokens();
    scored.set_id(token.id);
    scored.set_logprob(token.logprob);
    scored.mutable_hidden()->Assign(token.hidden.begin(), token.hidden.end());
    for (const TokenLogprob& alternative : token.top) {
      scored.add_top_ids(alternative.id);
      scored.add_top_logprobs(alternative.logprob);
    }
  }
}

Step FromWire(const wire::Step& message) {
  Step step{.id = message.id(), .reads_host_pages = message.reads_host_pages()};
  step.embeds = message.embeds();
  step.masked = message.masked();
  for (const wire::PageMove& move : message.moves()) {
    step.moves.push_back({move.device_page(), move.host_page(), move.to_host()});
  }
  for (const wire::Admission& admission : message.admissions()) {
    step.admissions.push_back({admission.slot(),
                               {admission.tokens().begin(), admission.tokens().end()},
                               admission.prompt_length(),
                               FromWire(admission.sampling()),
                               admission.adapter()});
  }
  for (const wire::SequenceStep& sequence : message.sequences()) {
    step.sequences.push_back(
        {sequence.slot(), sequence.position(), sequence.token_count(), sequence.scored_rows()});
    step.sequences.back().drafts.assign(sequence.drafts().begin(), sequence.drafts().end());
    for (const wire::PageAssignment& page : sequence.pages()) {
      step.sequences.back().pages.push_back(
          {page.index(), page.open_page(), page.sealed_page(), page.host_page(), page.group()});
    }
  }
  return step;
}

StepMasks FromWire(const wire::StepMasks& message) {
  StepMasks masks{.id = message.id()};
  for (const std::string& row : message.rows()) {
    TokenMask& mask = masks.rows.emplace_back(row.size() / sizeof(uint32_t));
    row.copy(reinterpret_cast<char*>(mask.data()), mask.size() * sizeof(uint32_t));
  }
  return masks;
}

}  // namespace nybble::shard
