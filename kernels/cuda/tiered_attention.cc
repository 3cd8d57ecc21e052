#include "kernels/cuda/tiered_attention.h"

#include <algorithm>
#include <utility>

#include "kernels/cpu/kernels.h"

namespace nybble::cuda {

TieredAttention::TieredAttention(Parts parts, Allocations& memory, const WorkLimits& limits,
                                 size_t staging_bytes)
    : parts_(parts),
      limits_(limits),
      stager_(parts.stream, memory, staging_bytes),
      pool_(limits.host_threads),
      cpu_scratch_(memory.NewHostSpan<std::byte>(cpu::AttendScratchBytes(limits))),
      queries_(memory.NewHostSpan<float>(size_t{1} * limits.rows * limits.query_heads *
                                         limits.head_size)),
      slopes_(memory.NewHostSpan<float>(limits.query_heads)),
      partials_(memory.NewHostSpan<float>(size_t{1} * limits.rows * limits.query_heads *
                                          PartialFloats(limits.head_size))) {}

void TieredAttention::NoteStep(std::span<const AttentionOutline> kinds) {
  for (size_t kind = 0; kind < kinds.size(); ++kind) {
    rows_[kind].assign(kinds[kind].rows.begin(), kinds[kind].rows.end());
    first_query_[kind].assign(kinds[kind].first_query.begin(), kinds[kind].first_query.end());
  }
}

AttentionOutline TieredAttention::Outline(const AttendOp& op) const {
  return {rows_[op.kind], first_query_[op.kind], op.heads.head_size, op.window};
}

void TieredAttention::Run(const AttendOp& op) {
  const Division division = Divide(op);
  DownloadQueries(op, division.cpu_rows);
  const Backend::Fence downloaded = parts_.stream.RecordFence();
  if (!division.streamed.empty()) stager_.Synchronize();

  for (bool is_later = false; const std::vector<AttentionPart>& pass : division.device_passes) {
    parts_.runner.PlanParts(Outline(op), pass, parts_.uploads);
    parts_.runner.RunPass(op,
                          {.reads_totals = std::exchange(is_later, true), .writes_totals = true});
  }
  for (const AttentionPart& part : division.streamed) StreamPages(op, part);

  if (!division.cpu_rows.empty()) {
    if (!parts_.stream.Wait(downloaded).ok()) return;
    AttendOnCpu(op, division.cpu_rows);
  }
  Finish(op, division.cpu_rows);
}

// Cuts each sequence's pages, as far back as the window reaches, into ranges that lie in one tier.
// It starts from the newest page, which is always on the device, so that the first pass has every
// sequence.
TieredAttention::Division TieredAttention::Divide(const AttendOp& op) const {
  Division division;
  for (AttentionPart part : WholeSequences(rows_[op.kind])) {
    const auto [slot, position] = rows_[op.kind][part.first_row];
    const int oldest = op.window == 0 ? 0 : std::max(position + 1 - op.window, 0) / kPageTokens;
    size_t pass = 0;
    for (; part.end_page > oldest; part.end_page = part.first_page) {
      part.first_page = part.end_page - 1;
      const bool on_host = op.cache.OnHost(slot, part.first_page);
      while (part.first_page > oldest && op.cache.OnHost(slot, part.first_page - 1) == on_host) {
        --part.first_page;
      }
      if (!on_host) {
        if (pass == division.device_passes.size()) division.device_passes.emplace_back();
        division.device_passes[pass++].push_back(part);
      } else if (part.rows > 1) {
        division.streamed.push_back(part);
      } else if (pass == 1) {
        division.cpu_rows.push_back(part.first_row);
      }
    }
  }
  return division;
}

void TieredAttention::DownloadQueries(const AttendOp& op, std::span<const int> rows) {
  const size_t cols = size_t{1} * op.heads.query_heads * op.heads.head_size;
  for (size_t i = 0; i < rows.size(); ++i) {
    parts_.backend.Download(op.qkv.Rows(rows[i], 1).data,
                            std::as_writable_bytes(queries_.subspan(i * cols, cols)));
  }
  if (rows.empty()) return;
  parts_.backend.Download(op.slopes.data, std::as_writable_bytes(slopes_.first(op.slopes.size)));
}

void TieredAttention::StreamPages(const AttendOp& op, const AttentionPart& part) {
  const size_t bytes = op.heads.kv_heads * op.cache.host.layout.Bytes();
  AttendOp staged = op;
  for (AttentionPart piece = part; piece.first_page < part.end_page;
       piece.first_page = piece.end_page) {
    piece.end_page = std::min(piece.first_page + stager_.Room(bytes), part.end_page);
    // The plan goes first, or it would queue behind the next copy.
    parts_.runner.PlanParts(Outline(op), {&piece, 1}, parts_.uploads);
    staged.cache.open = staged.cache.sealed = stager_.Stage(
        op.cache.host,
        {rows_[op.kind][part.first_row].slot, piece.first_page, piece.end_page, bytes},
        parts_.uploads);
    stager_.AwaitStaged();
    parts_.runner.RunPass(staged, {.reads_totals = true, .writes_totals = true});
  }
}

void TieredAttention::AttendOnCpu(const AttendOp& op, std::span<const int> rows) {
  std::vector<TokenRef> tokens;
  for (const int row : rows) tokens.push_back(rows_[op.kind][row]);
  const auto tensor = [&](std::span<float> memory, int floats_per_head) {
    const int cols = op.heads.query_heads * floats_per_head;
    return Tensor{memory.data(), FloatType::kFp32, static_cast<int>(rows.size()), cols,
                  static_cast<size_t>(cols)};
  };
  AttendOp on_host = op;
  on_host.rows = {tokens.data(), tokens.size()};
  on_host.heads.first_query.data = first_query_[op.kind].data();
  on_host.qkv = tensor(queries_, op.heads.head_size);
  on_host.out = tensor(partials_, PartialFloats(op.heads.head_size));
  on_host.sinks = {};  // The last pass adds them.
  if (op.slopes.data != nullptr) on_host.slopes.data = slopes_.data();
  cpu::AttendHostPages(on_host, {pool_, cpu_scratch_.data(), limits_});
  parts_.backend.UploadInOrder(std::as_bytes(partials_.first(rows.size() * on_host.out.stride)),
                               parts_.runner.partials());
}

// Merges the CPU's results with the totals, and writes every output.
void TieredAttention::Finish(const AttendOp& op, std::span<const int> cpu_rows) {
  std::vector<MergeTask> merges;
  int partial = 0;
  for (int row = 0; row < std::ssize(rows_[op.kind]); ++row) {
    const int splits = std::ranges::binary_search(cpu_rows, row) ? 1 : 0;
    for (int head = 0; head < op.heads.query_heads; ++head, partial += splits) {
      merges.push_back({row, head, partial, splits});
    }
  }
  parts_.runner.PlanMerges(std::move(merges), parts_.uploads);
  parts_.runner.RunPass(op, {.reads_totals = true});
}

}  // namespace nybble::cuda
