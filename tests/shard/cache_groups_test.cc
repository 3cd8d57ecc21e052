// How layers form state groups, what that saves, and where the KvCache puts each layer.
#include <algorithm>
#include <cstring>
#include <memory>
#include <random>
#include <set>
#include <utility>
#include <vector>

#include "common/base/byte_size.h"
#include "gmock/gmock.h"
#include "kernels/cpu/cpu_backend.h"
#include "router/memory/sequence_memory.h"
#include "shard/state/cache_layout.h"
#include "shard/state/cache_plan.h"
#include "shard/state/kv_cache.h"

namespace nybble::state {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// Every `period`th layer is global.
CacheShape Alternating(KvFormat format, int layers, int period, KvLayer sliding, KvLayer global) {
  CacheShape shape{format};
  for (int i = 1; i <= layers; ++i) shape.layers.push_back(i % period == 0 ? global : sliding);
  return shape;
}

CacheShape Gemma3(KvFormat format) {  // 27B
  return Alternating(format, 62, 6, {1024, 16, 16, 128}, {0, 16, 16, 128});
}

CacheShape Gemma4(KvFormat format) {  // 31B
  return Alternating(format, 60, 6, {1024, 16, 16, 256}, {0, 4, 4, 512});
}

// The number of groups without a window, and with one.
std::pair<int, int> GroupCounts(const CacheShape& shape) {
  const std::vector<StateGroup> groups = LayOutCache(shape).groups;
  const auto global = std::ranges::count(groups, 0, &StateGroup::window);
  return {global, std::ssize(groups) - global};
}

CacheRequest RequestFor(const CacheShape& shape, int max_prefill_tokens = 2048) {
  const CacheLayout layout = LayOutCache(shape);
  return {.groups = layout.groups,
          .page = layout.largest_page,
          .free_bytes = 64 * kGiB,
          .default_bytes = 4 * kGiB,
          .context_length = 131'072,
          .slots = 128,
          .max_prefill_tokens = max_prefill_tokens};
}

TEST(CacheLayoutTest, PublishedModelsGetFewGroupsOfOneSize) {
  const KvFormat int8 = KvFormat::kInt8;
  EXPECT_EQ(GroupCounts({int8, std::vector(32, KvLayer{0, 8, 8, 128})}), std::pair(1, 0));
  EXPECT_EQ(GroupCounts({int8, std::vector(32, KvLayer{4096, 8, 8, 128})}), std::pair(0, 1));
  EXPECT_EQ(GroupCounts(Alternating(int8, 42, 2, {4096, 8, 8, 256}, {0, 8, 8, 256})),
            std::pair(1, 1));
  EXPECT_EQ(GroupCounts(Gemma3(int8)), std::pair(2, 11));
  EXPECT_EQ(GroupCounts(Gemma4(int8)), std::pair(1, 10));
  EXPECT_EQ(GroupCounts(Alternating(int8, 15, 5, {512, 1, 1, 256}, {0, 1, 1, 512})),
            std::pair(1, 2));
  // 5 layers of 16 heads, with 128 keys and values of two bytes for each of 64 tokens.
  EXPECT_EQ(LayOutCache(Gemma3(KvFormat::kFp16)).page.open, 5 * 16 * 128 * 2 * 2 * 64);
}

TEST(CacheLayoutTest, ShardsWithDifferentHeadsAgreeOnTheGroups) {
  const auto on_shard = [](int sliding_heads, int global_heads) {
    return LayOutCache(Alternating(KvFormat::kInt4, 60, 6, {1024, sliding_heads, 6, 256},
                                   {0, global_heads, 2, 512}));
  };
  const CacheLayout small = on_shard(5, 2);
  const CacheLayout large = on_shard(6, 1);
  EXPECT_EQ(small.groups, large.groups);
  EXPECT_EQ(small.largest_page.sealed, large.largest_page.sealed);
  EXPECT_EQ(std::max(small.page.open, large.page.open), small.largest_page.open);
}

TEST(CacheGroupsTest, Gemma3At32768TokensTakesAQuarterOfWhatFullLengthPagesWould) {
  constexpr int kTokens = 32'768;
  // The bits of a value include the scales, with heads of 128.
  for (const auto& [format, bits] : {std::pair{KvFormat::kFp16, 16.0},
                                     {KvFormat::kInt8, 8.375},
                                     {KvFormat::kInt4, 4.375},
                                     {KvFormat::kInt2, 2.375}}) {
    for (const int chunk : {512, 2048}) {
      SCOPED_TRACE(testing::Message() << KvFormatName(format) << ", chunks of " << chunk);
      const auto quarter = static_cast<int64_t>(bits / 8 * kTokens * 62 * 16 * 128 * 2 / 4);
      CacheRequest request = RequestFor(Gemma3(format), chunk);
      request.max_total_tokens = kTokens;
      request.requested_bytes = quarter;
      EXPECT_TRUE(PlanCache(request).ok());

      // With memory to spare, so that every chunk is whole.
      request.requested_bytes = 32 * kGiB;
      memory::SequenceMemory memory(PlanCache(request).value(), chunk);
      const memory::PageStore& store = memory.store();
      memory::PageTable table{.prompt_length = kTokens, .max_length = kTokens};
      memory.Admit(table, kTokens);
      for (int length = chunk; length <= kTokens; length += chunk) {
        ASSERT_EQ(memory.Assign(table, length), length);
        ASSERT_LE(store.used(store.history_pool()) * request.page.history(), quarter);
        SequenceStep rows;
        memory.Commit(table, length, rows);
        ASSERT_LE(store.used(memory::Pool::kOpen) * request.page.open +
                      store.used(memory::Pool::kSealed) * request.page.sealed,
                  quarter);
      }
    }
  }
}

TEST(CacheGroupsTest, WithoutItsWindowsTheSameModelIsRefused) {
  CacheShape shape = Gemma3(KvFormat::kInt8);
  for (KvLayer& layer : shape.layers) layer.window = 0;
  CacheRequest request = RequestFor(shape);
  request.max_total_tokens = 32'768;
  request.requested_bytes = 8 * kGiB;
  EXPECT_THAT(PlanCache(request).status().message(), HasSubstr("needs 8.2 GiB"));
}

TEST(CacheGroupsTest, AModelWithOnlyWindowsServesItsWholeContextFromASmallCache) {
  CacheRequest request = RequestFor({KvFormat::kInt8, std::vector(32, KvLayer{4096, 8, 8, 128})});
  request.requested_bytes = 512 * kMiB;
  const Capacity capacity = PlanCache(request).value();
  EXPECT_LT(capacity.CacheTokens(), 8192);
  EXPECT_EQ(capacity.max_total_tokens, request.context_length);
}

// Runs the longest sequence through the router's memory, a page at a time.
bool LongestSequenceRuns(const Capacity& capacity) {
  memory::SequenceMemory memory(capacity, kPageTokens);
  memory::PageTable table{.prompt_length = 1, .max_length = capacity.max_total_tokens};
  if (!memory.HasOpenPagesFor(table)) return false;
  memory.Admit(table, table.max_length);
  for (int length = kPageTokens; length < table.max_length + kPageTokens; length += kPageTokens) {
    if (memory.SparePages() < 0 || memory.Assign(table, length) < length) return false;
    SequenceStep rows;
    memory.Commit(table, length, rows);
  }
  return true;
}

TEST(CacheGroupsTest, AnyPlanStaysInItsBudgetAndRunsItsLongestSequence) {
  std::mt19937 random(1);
  int planned = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    SCOPED_TRACE(trial);
    CacheRequest request = {.groups = std::vector<StateGroup>(1 + random() % 5),
                            .page = {4 * kMiB, static_cast<int64_t>(random() % 3) * kMiB},
                            .free_bytes = 64 * kGiB,
                            .requested_bytes = 1 + random() % (300 * kMiB),
                            .host_bytes = random() % 2 == 0 ? 0 : 20 * kMiB,
                            .context_length = 5000,
                            .slots = 1 + static_cast<int>(random() % 20),
                            .max_prefill_tokens = 512};
    for (StateGroup& group : request.groups) group.window = random() % 3 == 0 ? 0 : random() % 600;
    if (random() % 2 == 0) request.max_total_tokens = 2 + random() % 5000;
    const absl::StatusOr<Capacity> capacity = PlanCache(request);
    if (!capacity.ok()) continue;
    ++planned;
    ASSERT_LE(
        capacity->open_pages * request.page.open + capacity->sealed_pages * request.page.sealed,
        *request.requested_bytes);
    ASSERT_GE(capacity->slots, 1);
    ASSERT_EQ(capacity->max_total_tokens,
              request.max_total_tokens.value_or(capacity->max_total_tokens));
    ASSERT_TRUE(LongestSequenceRuns(*capacity));
  }
  EXPECT_GT(planned, 1000);
}

TEST(CacheGroupsTest, ARefusalNamesTheLeastMemoryAndTheLongestContextThatFit) {
  // Pages of 2.5 MiB: 2 groups hold 512, and 11 hold the 17 that a window of 1,024 touches.
  CacheRequest request = RequestFor(Gemma3(KvFormat::kFp16));
  request.max_total_tokens = 32'768;
  request.requested_bytes = kGiB;  // 409 pages, which leave 111 for each global group.
  EXPECT_THAT(
      PlanCache(request).status().message(),
      testing::AllOf(HasSubstr("--kv-cache-memory 3028MiB"), HasSubstr("--max-total-tokens 7104")));
  const auto fits = [&](int64_t bytes, int tokens) {
    request.requested_bytes = bytes;
    request.max_total_tokens = tokens;
    return PlanCache(request).ok();
  };
  EXPECT_THAT((std::vector{fits(3028 * kMiB, 32'768), fits(3027 * kMiB, 32'768), fits(kGiB, 7104),
                           fits(kGiB, 7105)}),
              ElementsAre(true, false, true, false));
}

class KvCacheTest : public testing::Test {
 protected:
  std::unique_ptr<Backend> backend_ = cpu::CreateCpuBackend({.threads = 1});
  Allocations memory_{*backend_};
};

TEST_F(KvCacheTest, NoTwoHeadsShareAByteInAnyPool) {
  const CacheShape shape = Alternating(KvFormat::kK8v4, 13, 3, {100, 2, 3, 32}, {0, 1, 1, 96});
  const std::vector<StateGroup> groups = LayOutCache(shape).groups;
  const int pages = 2 * static_cast<int>(groups.size());
  KvCache cache(shape,
                {.slots = 2,
                 .open_pages = pages,
                 .sealed_pages = pages,
                 .seals_pages = true,
                 .max_total_tokens = 200,
                 .host_pages = pages},
                *backend_, memory_);
  for (int page = 0; page < pages; ++page) {
    const std::vector<PageAssignment> entries = {{1, page, page, kNoPage, page / 2},
                                                 {2, kNoPage, kNoPage, page, page / 2}};
    ASSERT_TRUE(cache.Assign(page % 2, entries).ok());
  }
  std::set<std::pair<const std::byte*, const std::byte*>> heads;
  size_t count = 0;
  for (int layer = 0; layer < std::ssize(shape.layers); ++layer) {
    const KvView view = cache.Layer(layer, /*with_host=*/true);
    for (const auto& [pool, index] : {std::pair{view.open, 1}, {view.sealed, 1}, {view.host, 2}}) {
      for (int i = 0; i < 2 * shape.layers[layer].kv_heads; ++i, ++count) {
        const std::byte* begin = pool.Keys(/*slot=*/i % 2, index, /*kv_head=*/i / 2);
        heads.emplace(begin, begin + pool.layout.Bytes());
      }
    }
  }
  EXPECT_EQ(heads.size(), count);
  const auto overlap = [](const auto& head, const auto& next) { return head.second > next.first; };
  EXPECT_EQ(std::ranges::adjacent_find(heads, overlap), heads.end());
  EXPECT_FALSE(cache.Assign(0, std::vector<PageAssignment>{{1, 0, 0, kNoPage, pages / 2}}).ok());
}

TEST_F(KvCacheTest, ASealedPageDoesNotDependOnWhatAnotherGroupLeftInItsPadding) {
  constexpr int kHeadSize = 20;
  ASSERT_TRUE(backend_
                  ->Reserve({.rows = kPageTokens,
                             .query_heads = 1,
                             .head_size = kHeadSize,
                             .context_length = 128})
                  .ok());
  KvCache cache({KvFormat::kInt4, {{0, 1, 1, kHeadSize}}},
                {.slots = 1, .open_pages = 1, .sealed_pages = 1, .max_total_tokens = 128},
                *backend_, memory_);
  ASSERT_TRUE(cache.Assign(0, std::vector<PageAssignment>{{1, 0, 0}}).ok());
  const Tensor qkv = memory_.NewTensor(kPageTokens, 3 * kHeadSize);
  std::vector<TokenRef> rows;
  for (int row = 0; row < kPageTokens; ++row) {
    rows.push_back({0, kPageTokens + row});
    for (int col = 0; col < qkv.cols; ++col) qkv.FloatRow(row)[col] = 0.1F * (row * col % 17);
  }
  const HeadSlice heads{1, 1, kHeadSize, memory_.NewCopy(std::vector<int32_t>{0, 1})};
  const KvView view = cache.Layer(0);
  const auto sealed_over = [&](int old_byte) {
    std::memset(view.open.data, old_byte, view.open.page_stride);
    backend_->Run(WriteKvOp{memory_.NewCopy(rows), heads, qkv, {}, view});
    return std::vector(view.sealed.data, view.sealed.data + view.sealed.page_stride);
  };
  EXPECT_EQ(sealed_over(0), sealed_over(0x55));
}

}  // namespace
}  // namespace nybble::state
