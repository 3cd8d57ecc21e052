// Divides paged attention among the threads.
//
// The context is cut into spans of kSpanPages pages, at fixed positions. A query gets one partial
// result for each span, and these are merged in order of position. A large step gives each job, a
// block of queries, whole to one thread. A small step, such as one long sequence that decodes, has
// too few jobs for that, so threads take single spans and the results are merged afterwards. The
// arithmetic is the same either way, and so are the output's bits.
#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <optional>
#include <span>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/page_runs.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "kernels/cpu/attend_span-inl.h"

HWY_BEFORE_NAMESPACE();
namespace nybble::cpu::HWY_NAMESPACE {
namespace {

constexpr int kSpanTokens = kSpanPages * kPageTokens;
constexpr int kPrefetchPages = 2;

// The scratch memory has room to split this many decoding sequences of the longest context. A step
// with more work than that keeps the threads busy without splitting.
constexpr int kSplitSequences = 4;

// Up to kBlockQueries of the (row, query head) pairs that a PageRun has on one KV head.
struct Job {
  int first_row;
  int kv_head;
  bool host_pages_only;
  int first_pair;  // Pairs count through the heads of a row, and then through the rows.
  int pairs;
  int first_span;  // Earlier spans lie before the window.
  int spans;
  int first_task;        // In a split step, the job has one task for each span,
  size_t first_partial;  // and [spans][pairs] partial results.
  const Job* next;  // The same thread is likely to run it next, so this job prefetches its pages.
};

struct Plan {
  std::span<const Job> jobs;
  int span_count = 0;
  size_t partial_count = 0;
};

// The scratch memory holds the runs, the jobs and the partials of a split step.
struct ScratchLayout {
  explicit ScratchLayout(const WorkLimits& limits)
      : jobs_offset(sizeof(PageRun) * limits.rows),
        partials_offset(RoundUp(jobs_offset + sizeof(Job) * limits.rows * limits.query_heads, 64)),
        max_partials(size_t{kSplitSequences} * limits.query_heads *
                     DivideUp(limits.context_length, kSpanTokens)),
        bytes(partials_offset +
              sizeof(float) * max_partials * Partial::Size(PaddedHeadSize(limits.head_size))) {}

  size_t jobs_offset;
  size_t partials_offset;
  size_t max_partials;
  size_t bytes;
};

struct QueryRef {
  int row;
  int head;
};

HWY_INLINE QueryRef QueryOf(const AttendOp& op, const Job& job, int index) {
  const int32_t* first_query = op.heads.first_query.data + job.kv_head;
  const int heads = first_query[1] - first_query[0];
  const int pair = job.first_pair + index;
  return {job.first_row + pair / heads, first_query[0] + pair % heads};
}

HWY_INLINE int OldestSeen(const AttendOp& op, int position) {
  return op.window == 0 ? 0 : std::max(position + 1 - op.window, 0);
}

// Heads are outermost, so that each thread's share has early and late rows of a prompt alike.
Plan MakePlan(const AttendOp& op, std::span<const PageRun> runs, bool host_pages_only, Job* jobs) {
  Plan plan;
  size_t count = 0;
  for (int kv_head = 0; kv_head < op.heads.kv_heads; ++kv_head) {
    const int heads = op.heads.first_query.data[kv_head + 1] - op.heads.first_query.data[kv_head];
    for (const PageRun& run : runs) {
      const int position = op.rows.data[run.first_row].position;
      const int first_span = OldestSeen(op, position) / kSpanTokens;
      const int spans = position / kSpanTokens + 1 - first_span;
      for (int first = 0; first < run.rows * heads; first += kBlockQueries) {
        const int pairs = std::min(kBlockQueries, run.rows * heads - first);
        jobs[count++] = {
            run.first_row, kv_head,         host_pages_only,    first,  pairs, first_span,
            spans,         plan.span_count, plan.partial_count, nullptr};
        plan.span_count += spans;
        plan.partial_count += size_t{1} * spans * pairs;
      }
    }
  }
  for (size_t i = 0; i < count; ++i) jobs[i].next = &jobs[std::min(i + 1, count - 1)];
  plan.jobs = {jobs, count};
  return plan;
}

void LoadQueries(const AttendOp& op, const Job& job, QueryBlock& block) {
  const int size = op.heads.head_size;
  const Floats scale = hn::Set(kF32, QueryScale(op));
  block.count = job.pairs;
  block.channels = PaddedHeadSize(size);
  block.window = op.window;
  block.cap = std::numbers::log2e_v<float> * op.score_cap;
  for (int index = 0; index < job.pairs; ++index) {
    const auto [row, head] = QueryOf(op, job, index);
    block.positions[index] = op.rows.data[row].position;
    block.slopes[index] =
        op.slopes.data == nullptr ? 0 : std::numbers::log2e_v<float> * op.slopes.data[head];
    const float* query = op.qkv.FloatRow(row) + head * size;
    for (int i = 0; i < block.channels; i += kLanes) {
      const Floats value = LoadUpTo(size - i, query + i);
      hn::Store(hn::Mul(value, scale), kF32, block.queries + index * block.channels + i);
    }
  }
}

struct HeadBlocks {
  const std::byte* keys;
  const std::byte* values;
};

// The blocks to prefetch: those of the page that is read kPrefetchPages after `page`. That may be
// one of the next job's pages, but never one before its window.
HWY_INLINE std::optional<HeadBlocks> UpcomingBlocks(const AttendOp& op, const Job* job, int page) {
  TokenRef row = op.rows.data[job->first_row];
  page += kPrefetchPages;
  if (const int beyond = page - row.position / kPageTokens - 1; beyond >= 0) {
    job = job->next;
    row = op.rows.data[job->first_row];
    page =
        std::min(OldestSeen(op, row.position) / kPageTokens + beyond, row.position / kPageTokens);
  }
  if (job->host_pages_only && !op.cache.OnHost(row.slot, page)) return std::nullopt;
  const PoolView& pool = op.cache.PoolFor(row.slot, page, row.position / kPageTokens);
  return HeadBlocks{pool.Keys(row.slot, page, job->kv_head),
                    pool.Values(row.slot, page, job->kv_head)};
}

// Sets `partials`, one Partial per query, to the result over one of the job's spans.
void AttendSpan(const AttendOp& op, const Job& job, const QueryBlock& block, int span,
                float* partials) {
  const int slot = op.rows.data[job.first_row].slot;
  const int own_page = block.positions[0] / kPageTokens;
  const int first_page = (job.first_span + span) * kSpanPages;
  const int end_page = std::min(first_page + kSpanPages, own_page + 1);
  const int oldest_page = OldestSeen(op, block.positions[0]) / kPageTokens;
  std::array<SpanPage, kSpanPages> pages;
  size_t count = 0;
  for (int page = std::max(first_page, oldest_page); page < end_page; ++page) {
    const PoolView& pool = op.cache.PoolFor(slot, page, own_page);
    if (job.host_pages_only && &pool != &op.cache.host) continue;
    const HeadBlocks blocks = {pool.Keys(slot, page, job.kv_head),
                               pool.Values(slot, page, job.kv_head)};
    const HeadBlocks upcoming = UpcomingBlocks(op, &job, page).value_or(blocks);
    const int position = page * kPageTokens;
    pages[count++] = {{blocks.keys, upcoming.keys},
                      {blocks.values, upcoming.values},
                      &pool.layout,
                      position,
                      std::min(block.positions[block.count - 1] + 1 - position, kPageTokens)};
  }
  AttendPages(block, {pages.data(), count}, partials);
}

void MergeSpan(int queries, int channels, float* span, float* totals) {
  for (int i = 0; i < queries * Partial::Size(channels); i += Partial::Size(channels)) {
    Partial(totals + i, channels).Merge(Partial(span + i, channels));
  }
}

void WriteOutputs(const AttendOp& op, const Job& job, float* totals) {
  const int size = op.heads.head_size;
  const int channels = PaddedHeadSize(size);
  for (int index = 0; index < job.pairs; ++index) {
    const Partial total(totals + index * Partial::Size(channels), channels);
    const auto [row, head] = QueryOf(op, job, index);
    if (job.host_pages_only) {
      float* end =
          std::copy_n(total.output(), size, op.out.FloatRow(row) + head * PartialFloats(size));
      end[0] = total.peak();
      end[1] = total.weight();
      continue;
    }
    float weight = total.weight();
    // A sink that overflows this takes all of the weight, and the output is rightly 0.
    if (op.sinks.data != nullptr) {
      weight += std::exp2(std::numbers::log2e_v<float> * op.sinks.data[head] - total.peak());
    }
    const Floats inverse = hn::Set(kF32, 1 / weight);
    float* out = op.out.FloatRow(row) + head * size;
    for (int i = 0; i < size; i += kLanes) {
      StoreUpTo(size - i, hn::Mul(hn::Load(kF32, total.output() + i), inverse), out + i);
    }
  }
}

void RunWhole(const AttendOp& op, const Job& job) {
  QueryBlock block;
  alignas(64) float totals[kBlockQueries * Partial::Size(kMaxHeadSize)];
  alignas(64) float partials[kBlockQueries * Partial::Size(kMaxHeadSize)];
  LoadQueries(op, job, block);
  AttendSpan(op, job, block, 0, totals);
  for (int span = 1; span < job.spans; ++span) {
    AttendSpan(op, job, block, span, partials);
    MergeSpan(job.pairs, block.channels, partials, totals);
  }
  WriteOutputs(op, job, totals);
}

void RunSplit(const AttendOp& op, const Plan& plan, float* storage, ThreadPool& pool) {
  const int channels = PaddedHeadSize(op.heads.head_size);
  const auto partials = [&](const Job& job, size_t span) {
    return storage + (job.first_partial + span * job.pairs) * Partial::Size(channels);
  };
  pool.ParallelFor(plan.span_count, [&](int task, int /*thread*/) {
    const Job& job = *std::prev(std::ranges::upper_bound(plan.jobs, task, {}, &Job::first_task));
    QueryBlock block;
    LoadQueries(op, job, block);
    AttendSpan(op, job, block, task - job.first_task, partials(job, task - job.first_task));
  });
  pool.ParallelFor(static_cast<int>(plan.jobs.size()), [&](int task, int /*thread*/) {
    const Job& job = plan.jobs[task];
    for (int span = 1; span < job.spans; ++span) {
      MergeSpan(job.pairs, channels, partials(job, span), partials(job, 0));
    }
    WriteOutputs(op, job, partials(job, 0));
  });
}

void AttendSimd(const AttendOp& op, const Context& context, bool host_pages_only) {
  const ScratchLayout layout(context.limits);
  const Plan plan = MakePlan(op, FindPageRuns(op.rows, context.scratch), host_pages_only,
                             reinterpret_cast<Job*>(context.scratch + layout.jobs_offset));
  const int job_count = static_cast<int>(plan.jobs.size());
  const int threads = context.pool.thread_count();
  const int longest = std::ranges::max(plan.jobs, {}, &Job::spans).spans;
  const bool unbalanced = threads > 1 && longest > 1 && 4 * threads * longest > plan.span_count;
  if (unbalanced && plan.partial_count <= layout.max_partials) {
    RunSplit(op, plan, reinterpret_cast<float*>(context.scratch + layout.partials_offset),
             context.pool);
  } else {
    context.pool.ParallelFor(job_count,
                             [&](int task, int /*thread*/) { RunWhole(op, plan.jobs[task]); });
  }
}

size_t ScratchBytesSimd(const WorkLimits& limits) { return ScratchLayout(limits).bytes; }

}  // namespace
}  // namespace nybble::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace nybble::cpu {

HWY_EXPORT(AttendSimd);
HWY_EXPORT(ScratchBytesSimd);

void Attend(const AttendOp& op, const Context& context) {
  HWY_DYNAMIC_DISPATCH(AttendSimd)(op, context, /*host_pages_only=*/false);
}

void AttendHostPages(const AttendOp& op, const Context& context) {
  HWY_DYNAMIC_DISPATCH(AttendSimd)(op, context, /*host_pages_only=*/true);
}

size_t AttendScratchBytes(const WorkLimits& limits) {
  return HWY_DYNAMIC_DISPATCH(ScratchBytesSimd)(limits);
}

}  // namespace nybble::cpu
#endif  // HWY_ONCE
