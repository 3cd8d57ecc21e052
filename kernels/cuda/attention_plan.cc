#include "kernels/cuda/attention_plan.h"

#include <algorithm>
#include <functional>

namespace nybble::cuda {
namespace {

// A wide task's partial results are as large as several units of keys and values.
constexpr int kLeastWideUnits = 8;

}  // namespace

int LargestGroup(std::span<const int32_t> first_query) {
  int largest = 0;
  for (size_t head = 0; head + 1 < first_query.size(); ++head) {
    largest = std::max(largest, first_query[head + 1] - first_query[head]);
  }
  return largest;
}

void AttentionPlan::Make(const AttentionOutline& outline, const AttentionRoom& room) {
  narrow_jobs_.clear();
  wide_jobs_.clear();
  merges_.clear();
  tasks_.clear();
  partials_ = 0;

  const int group = LargestGroup(outline.first_query);
  const std::span<const TokenRef> rows = outline.rows;
  for (int first = 0, end = 1; first < std::ssize(rows); first = end++) {
    while (end < std::ssize(rows) && rows[end].slot == rows[first].slot &&
           rows[end].position % kPageTokens != 0) {
      ++end;
    }
    AddJobs(outline, first, end - first, (end - first) * group <= room.narrow_queries);
  }
  header_.narrow = AddTasks(narrow_jobs_, room.narrow_tasks, 1);
  header_.wide = AddTasks(wide_jobs_, room.wide_tasks, kLeastWideUnits);
  header_.merges = static_cast<int>(merges_.size());

  bytes_.clear();
  const auto append = [&](std::span<const std::byte> part) {
    bytes_.insert(bytes_.end(), part.begin(), part.end());
  };
  append(std::as_bytes(std::span(&header_, 1)));
  append(std::as_bytes(std::span(merges_)));
  append(std::as_bytes(std::span(tasks_)));
}

// For rows that lie on one page of one sequence.
void AttentionPlan::AddJobs(const AttentionOutline& outline, int first_row, int rows, bool narrow) {
  const auto [slot, position] = outline.rows[first_row];
  for (int kv_head = 0; kv_head + 1 < std::ssize(outline.first_query); ++kv_head) {
    const int first_head = outline.first_query[kv_head];
    const int heads = outline.first_query[kv_head + 1] - first_head;
    for (int first = 0; first < rows * heads; first += kWideQueries) {
      const int queries = std::min(kWideQueries, rows * heads - first);
      int tokens = position + (first + queries - 1) / heads + 1;
      if (outline.window > 0) tokens = std::min(tokens, outline.window);
      (narrow ? narrow_jobs_ : wide_jobs_)
          .push_back({{first_row, slot, position, kv_head, first_head, heads, first, queries},
                      DivideUp(tokens, kUnitTokens)});
    }
  }
}

// Each job gets its share of the room, and at least one task. The longest go first, so that short
// ones fill the gaps at the end. Returns the number of tasks.
int AttentionPlan::AddTasks(std::vector<Job>& jobs, int room, int least_units) {
  std::ranges::sort(jobs, std::greater(), &Job::units);
  int64_t total = 0;
  for (const Job& job : jobs) total += job.units;

  const size_t earlier = tasks_.size();
  for (auto [task, units] : jobs) {
    const int share = static_cast<int>(int64_t{units} * room / total);
    task.splits = std::max(std::min(share, units / least_units), 1);
    task.first_partial = partials_;
    for (int query = 0; task.splits > 1 && query < task.queries; ++query) {
      const int counted = task.first_query + query;
      merges_.push_back({task.row + counted / task.heads, task.first_head + counted % task.heads,
                         partials_, task.splits});
      partials_ += task.splits;
    }
    for (task.split = 0; task.split < task.splits; ++task.split) tasks_.push_back(task);
  }
  return static_cast<int>(tasks_.size() - earlier);
}

}  // namespace nybble::cuda
