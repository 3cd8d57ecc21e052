#include "cli/quantize/hidden_states.h"

#include <algorithm>
#include <array>
#include <set>

#include "absl/status/status_macros.h"
#include "common/base/rounding.h"
#include "kernels/cpu/cpu_backend.h"

namespace nybble::quantize {

namespace {

constexpr int kChunkRows = 1024;

const load::StoredTensor& TableOf(const load::LinearWeights& embedding) {
  return embedding.matrices.front().members.front().parts.front().stored->floats;
}

std::set<int> KvSources(const ModelConfig& config) {
  std::set<int> sources;
  for (const LayerSpec& layer : config.layers) {
    if (layer.attention.kv_source) sources.insert(*layer.attention.kv_source);
  }
  return sources;
}

// Copies `buffer.rows` rows of an array, from `first_token` on, and returns `buffer`.
Tensor Filled(const Tensor& buffer, const std::vector<float>& array, size_t first_token) {
  for (int row = 0; row < buffer.rows && !array.empty(); ++row) {
    std::copy_n(&array[(first_token + row) * buffer.cols], buffer.cols, buffer.FloatRow(row));
  }
  return buffer;
}

// A 16-bit cache of one layer, with one state, and in slot 0 the pages for `tokens`.
absl::StatusOr<state::KvCache> CacheFor(const blocks::ShardPlan& layer, int tokens,
                                        Backend& backend, Allocations& memory) {
  const int pages = DivideUp(tokens, kPageTokens);
  state::KvCache cache({KvFormat::kFp16, layer.kv_layers, layer.recurrences.state_floats()},
                       {.slots = 1, .open_pages = pages, .max_total_tokens = tokens, .states = 1},
                       backend, memory);
  ABSL_RETURN_IF_ERROR(memory.status());
  for (int page = 0; page < pages; ++page) {
    ABSL_RETURN_IF_ERROR(cache.Assign(0, std::array{PageAssignment{page, page}}));
  }
  return cache;
}

void ShowLinears(blocks::ShardPlan& plan, const HiddenStates::Observer& observer) {
  plan.linears.Observe([&plan, observer, count = static_cast<int>(plan.weights.linears.size())](
                           const load::LinearWeights& linear, const Tensor& in) {
    for (int i = 0; i < count; ++i) {
      if (&linear == &plan.weights.linears[i]) observer(i, in);
    }
  });
}

}  // namespace

int HiddenStates::ArrayCount(const ModelConfig& config) {
  const bool has_experts = std::ranges::any_of(
      config.layers, [](const LayerSpec& layer) { return layer.experts.has_value(); });
  return 1 + (config.per_layer_inputs ? 1 : 0) + (has_experts ? 1 : 0) +
         static_cast<int>(KvSources(config).size());
}

HiddenStates::HiddenStates(const blocks::Decoder& model, const load::Checkpoint& checkpoint,
                           const corpus::Sequences& sequences, int threads)
    : config_(model.plan().config),
      checkpoint_(checkpoint),
      sequences_(sequences),
      threads_(threads),
      states_(corpus::TokenCount(sequences) * config_.hidden_size) {
  std::vector<float> learned(config_.hidden_size);
  for (float* state = states_.data(); const std::vector<TokenId>& sequence : sequences) {
    for (int position = 0; position < std::ssize(sequence); ++position) {
      TableOf(model.token_embedding()).Read(sequence[position], 0, {state, learned.size()});
      if (const load::LinearWeights* table = model.position_embedding()) {
        TableOf(*table).Read(position, 0, learned);
      }
      for (const float value : learned) {
        *state = *state * config_.embedding_scale + value;
        ++state;
      }
    }
  }
  if (config_.per_layer_inputs) embedded_ = states_;
}

absl::Status HiddenStates::Pass(const Run& run) {
  if (run.observer) ShowLinears(run.layer.plan(), run.observer);
  if (!run.observer && KvSources(config_).contains(run.layer.index())) {
    source_inputs_[run.layer.index()] = states_;
  }

  std::vector<LoneLayer*> layers = {&run.layer};
  if (run.kv_source != nullptr) layers.push_back(run.kv_source);
  const int longest = static_cast<int>(
      std::ranges::max_element(sequences_, {}, &std::vector<TokenId>::size)->size());
  WorkLimits limits = run.layer.plan().Limits(kChunkRows);
  limits.context_length = longest;
  for (LoneLayer* layer : layers) {
    ABSL_RETURN_IF_ERROR(layer->LocateInputs(checkpoint_, config_));
    limits.linear_inputs = std::max(limits.linear_inputs, layer->plan().Limits(0).linear_inputs);
  }
  const std::unique_ptr<Backend> backend = cpu::CreateCpuBackend({.threads = threads_});
  ABSL_RETURN_IF_ERROR(backend->Reserve(limits).status());
  Allocations memory(*backend);
  const Tensor states = memory.NewTensor(kChunkRows, config_.hidden_size);
  const Tensor embedded = memory.NewTensor(kChunkRows, config_.hidden_size);
  ABSL_ASSIGN_OR_RETURN(const state::KvCache cache,
                        CacheFor(run.layer.plan(), longest, *backend, memory));
  for (LoneLayer* layer : layers) {
    ABSL_RETURN_IF_ERROR(layer->Load(kChunkRows, threads_, *backend, memory));
  }

  size_t token = 0;
  for (const std::vector<TokenId>& sequence : sequences_) {
    for (int position = 0; position < std::ssize(sequence); position += kChunkRows) {
      const Tensor rows =
          states.FirstRows(std::min(kChunkRows, static_cast<int>(sequence.size()) - position));
      const LoneLayer::Chunk chunk{sequence, position,
                                   Filled(embedded.FirstRows(rows.rows), embedded_, token)};
      if (run.kv_source != nullptr) {
        const Array& inputs = source_inputs_.at(run.kv_source->index());
        run.kv_source->Forward(chunk, Filled(rows, inputs, token), cache, *backend);
      }
      run.layer.Forward(chunk, Filled(rows, states_, token), cache, *backend);
      for (int row = 0; row < rows.rows && !run.observer; ++row) {
        std::copy_n(rows.FloatRow(row), rows.cols, &states_[(token + row) * rows.cols]);
      }
      token += rows.rows;
      run.on_tokens(rows.rows);
    }
  }
  return absl::OkStatus();
}

}  // namespace nybble::quantize
