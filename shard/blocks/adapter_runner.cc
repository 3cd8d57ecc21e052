#include "shard/blocks/adapter_runner.h"

#include <algorithm>

#include "common/protocol/step.h"

namespace nybble::blocks {

static_assert(kNoAdapter == kNoMember);

void AdapterRunner::Allocate(const load::ModelWeights& weights, int max_rows, Allocations& memory) {
  if (weights.adapters.empty()) return;
  count_ = weights.adapters.front().a.spec.members;
  for (const load::AdapterWeights& banks : weights.adapters) {
    const auto [entry, is_new] = reduced_by_rank_.try_emplace(banks.rank());
    if (is_new) entry->second = memory.NewLinearInput(max_rows, banks.rank());
  }
  reduced_ = memory.NewTensor(max_rows, reduced_by_rank_.rbegin()->first);
  const auto new_groups = [&] { return memory.NewSpan<int32_t>(GroupInts(max_rows, count_)); };
  for (Choices* choices : {&of_rows_, &of_scored_}) {
    *choices = {memory.NewSpan<int32_t>(max_rows), 1, count_, new_groups()};
  }
  groups_of_some_ = new_groups();
}

void AdapterRunner::Admit(int slot, int32_t adapter) {
  if (slot >= std::ssize(members_)) members_.resize(slot + 1, kNoMember);
  members_[slot] = adapter;
}

int32_t AdapterRunner::MemberOf(int slot) const {
  return slot < std::ssize(members_) ? members_[slot] : kNoMember;
}

bool AdapterRunner::AnyRowHasOne(std::span<const TokenRef> rows) const {
  return std::ranges::any_of(rows, [&](TokenRef row) { return MemberOf(row.slot) != kNoMember; });
}

void AdapterRunner::Plan(std::span<const TokenRef> rows, std::span<const ScoredRow> scored,
                         bool is_on, Backend& backend) {
  is_on_ = is_on;
  if (!is_on) return;
  const auto upload = [&](Choices& choices) {
    choices.members.size = planned_.size();
    if (!planned_.empty()) backend.Upload(std::as_bytes(std::span(planned_)), choices.members.data);
    planned_.clear();
  };
  for (const TokenRef& row : rows) planned_.push_back(MemberOf(row.slot));
  upload(of_rows_);
  if (scored.size() < rows.size()) {
    for (const ScoredRow& row : scored) planned_.push_back(MemberOf(row.token.slot));
  }
  upload(of_scored_);
}

void AdapterRunner::Group(Backend& backend) const {
  if (!is_on_) return;
  backend.Run(GroupOp{of_rows_});
  if (of_scored_.count() > 0) backend.Run(GroupOp{of_scored_});
}

void AdapterRunner::Add(const load::AdapterWeights* weights, const Tensor& in, const Tensor& out,
                        Backend& backend) const {
  if (!is_on_ || weights == nullptr) return;
  Multiply(*weights, in.rows == of_rows_.count() ? of_rows_ : of_scored_, in, out, backend);
}

void AdapterRunner::AddFrom(int first, const load::AdapterWeights* weights, const Tensor& in,
                            const Tensor& out, Backend& backend) const {
  if (!is_on_ || weights == nullptr) return;
  const Choices& scored = of_scored_.count() > 0 ? of_scored_ : of_rows_;
  const Choices choices{scored.members.Subspan(first, in.rows), 1, count_, groups_of_some_};
  backend.Run(GroupOp{choices});
  Multiply(*weights, choices, in, out, backend);
}

void AdapterRunner::Multiply(const load::AdapterWeights& weights, const Choices& choices,
                             const Tensor& in, const Tensor& out, Backend& backend) const {
  const Tensor reduced = reduced_.FirstRows(in.rows).Cols(0, weights.rank());
  const Tensor reduced_input = reduced_by_rank_.at(weights.rank()).FirstRows(in.rows);
  backend.Run(
      BankLinearOp{.in = in, .choices = choices, .matrix = weights.a.matrix.get(), .out = reduced});
  backend.Run(NormOp{.residual = reduced, .kind = NormKind::kNone, .out = reduced_input});
  backend.Run(BankLinearOp{.in = reduced_input,
                           .choices = choices,
                           .matrix = weights.b.matrix.get(),
                           .out = out,
                           .accumulates = true});
}

}  // namespace nybble::blocks
