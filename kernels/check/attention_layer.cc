#include "kernels/check/attention_layer.h"

#include <algorithm>
#include <numeric>
#include <random>

namespace nybble::kernel_checks {

AttentionLayer::AttentionLayer(Workbench& device, const Heads& heads, KvFormat format,
                               size_t pages_per_slot)
    : device_(device),
      pages_per_slot_(pages_per_slot),
      heads_(heads),
      slice_{heads.queries(), heads.kv(), heads.size, device.memory().NewCopy(heads.first_query)},
      cache_{NewPool(KvFormat::kFp16, 1), NewPool(format, 2)} {}

Values AttentionLayer::Step(const std::vector<Chunk>& chunks, bool attends) {
  AttendOp op = Write(chunks);
  if (!attends) return device_.Read(op.qkv);
  op.out = device_.NewLinearInput(op.qkv.rows, heads_.queries() * heads_.size);
  const AttentionOutline outline = Outline();
  device_.backend().PlanAttention({&outline, 1});
  device_.Run(op);
  return device_.Read(op.out);
}

AttendOp AttentionLayer::Write(const std::vector<Chunk>& chunks) {
  const int query_cols = heads_.queries() * heads_.size;
  rows_.clear();
  Values inputs;
  Values queries;
  for (const auto [slot, first, count] : chunks) {
    for (int position = first; position < first + count; ++position) {
      rows_.push_back({slot, position});
      Values row = RandomValues(heads_.qkv_cols(), slot * 1000 + position);
      if (edit_row) edit_row(position, row);
      inputs.insert(inputs.end(), row.begin(), row.end());
      // The second layer's queries are the first's, backwards.
      if (queries_only) queries.insert(queries.end(), row.rend() - query_cols, row.rend());
    }
  }
  const int count = static_cast<int>(rows_.size());
  WriteKvOp write{.rows = device_.memory().NewCopy(rows_),
                  .heads = slice_,
                  .qkv = device_.NewTensor(inputs, heads_.qkv_cols()),
                  .cache = cache_,
                  .query_growth = query_growth,
                  .query_growth_length = query_growth_length};
  if (rotary > 0) {
    write.rotations = device_.NewTensor(count, rotary);
    device_.Run(RotationsOp{write.rows, device_.memory().NewCopy(RandomValues(rotary / 2, 9)),
                            write.rotations});
  }
  device_.Run(write);
  if (queries_only) {
    write.qkv = device_.NewTensor(queries, query_cols);
    write.queries_only = true;
    device_.Run(write);
  }
  return {.rows = write.rows,
          .heads = slice_,
          .qkv = write.qkv,
          .cache = cache_,
          .window = window,
          .slopes = device_.memory().NewCopy(slopes),
          .score_scale = score_scale,
          .score_cap = score_cap,
          .sinks = device_.memory().NewCopy(sinks)};
}

void AttentionLayer::Spill(int slot, const std::vector<int>& indices) {
  const PoolView& from = cache_.Seals(1) ? cache_.sealed : cache_.open;
  const size_t pages = kSlots * pages_per_slot_;
  if (cache_.host.data == nullptr) {
    host_table_ = device_.memory().NewHostSpan<int32_t>(pages);
    std::ranges::fill(host_table_, kNoPage);
    cache_.host = {from.layout,
                   device_.memory().NewHostSpan<std::byte>(pages * from.page_stride).data(),
                   from.page_stride,
                   {host_table_.data(), pages_per_slot_}};
  }
  const auto table = device_.Read(
      DeviceSpan<int32_t>{const_cast<int32_t*>(from.table.Row(slot)), pages_per_slot_});
  if (!device_.status().ok()) return;
  const std::vector<std::byte> not_numbers(from.page_stride, std::byte{0xFF});
  for (const int index : indices) {
    host_table_[slot * pages_per_slot_ + index] = spilled_++;
    std::byte* page = from.data + table[index] * from.page_stride;
    device_.backend().Download(page, {cache_.host.Keys(slot, index, 0), from.page_stride});
    device_.backend().Upload(not_numbers, page);
  }
}

std::vector<std::byte> AttentionLayer::Bytes(const PoolView& pool) {
  return device_.Read(
      DeviceSpan<std::byte>{pool.data, kSlots * pages_per_slot_ * pool.page_stride});
}

PoolView AttentionLayer::NewPool(KvFormat format, int seed) {
  std::vector<int32_t> table(kSlots * pages_per_slot_);
  std::iota(table.begin(), table.end(), 0);
  std::ranges::shuffle(table, std::mt19937(seed));
  const HeadLayout layout = LayoutOf(format, heads_.size);
  const size_t stride = heads_.kv() * layout.Bytes();
  return {layout,
          device_.memory().NewSpan<std::byte>(table.size() * stride).data,
          stride,
          {device_.memory().NewCopy(table).data, pages_per_slot_}};
}

}  // namespace nybble::kernel_checks
