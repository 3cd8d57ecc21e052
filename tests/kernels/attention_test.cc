#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "tests/kernels/harness.h"

namespace nybble {
namespace {

NYBBLE_KERNEL_SUITE(AttentionTest);

constexpr KvFormat kFormats[] = {KvFormat::kFp16, KvFormat::kInt8, KvFormat::kInt4};
constexpr int kSlots = 3;
constexpr int kPagesPerSlot = 12;

struct Heads {
  std::vector<int32_t> first_query;
  int size = 0;

  int queries() const { return first_query.back(); }
  int kv() const { return static_cast<int>(first_query.size()) - 1; }
  int qkv_cols() const { return (queries() + 2 * kv()) * size; }
};

// Positions [first, first + count) of a slot.
struct Chunk {
  int slot, first, count;
};

// One layer's cache, with shuffled pages. A row's inputs depend on its slot and position alone.
class Layer {
 public:
  Layer(TestDevice& device, const Heads& heads, KvFormat format)
      : device_(device),
        heads_(heads),
        slice_{heads.queries(), heads.kv(), heads.size, device.memory().NewCopy(heads.first_query)},
        cache_{NewPool(KvFormat::kFp16, 1), NewPool(format, 2)} {}

  // Returns the outputs of the chunks' rows, or with `attends` false, their rotated inputs.
  Values Step(const std::vector<Chunk>& chunks, bool attends = true) {
    std::vector<TokenRef> rows;
    Values inputs;
    for (const auto [slot, first, count] : chunks) {
      for (int position = first; position < first + count; ++position) {
        rows.push_back({slot, position});
        Values row = RandomValues(heads_.qkv_cols(), slot * 1000 + position);
        if (edit_row) edit_row(position, row);
        inputs.insert(inputs.end(), row.begin(), row.end());
      }
    }
    const int count = static_cast<int>(rows.size());
    WriteKvOp write{device_.memory().NewCopy(rows), slice_,
                    device_.NewTensor(inputs, heads_.qkv_cols()), Tensor(), cache_};
    if (rotates) {
      write.rotations = device_.NewTensor(count, heads_.size);
      device_.backend().Run(RotationsOp{
          write.rows, device_.memory().NewCopy(RandomValues(heads_.size / 2, 9)), write.rotations});
    }
    device_.backend().Run(write);
    if (!attends) return device_.Read(write.qkv);
    const Tensor out = device_.NewTensor(count, heads_.queries() * heads_.size);
    device_.backend().Run(AttendOp{write.rows, slice_, write.qkv, cache_, out});
    return device_.Read(out);
  }

  std::vector<std::byte> Bytes(const PoolView& pool) {
    return device_.Read(
        DeviceSpan<std::byte>{pool.data, kSlots * kPagesPerSlot * pool.page_stride});
  }
  const KvView& cache() const { return cache_; }

  bool rotates = false;
  std::function<void(int position, Values& row)> edit_row;

 private:
  PoolView NewPool(KvFormat format, int seed) {
    std::vector<int32_t> table(kSlots * kPagesPerSlot);
    std::iota(table.begin(), table.end(), 0);
    std::ranges::shuffle(table, std::mt19937(seed));
    const HeadLayout layout = LayoutOf(format, heads_.size);
    const size_t stride = heads_.kv() * layout.Bytes();
    return {layout,
            device_.memory().NewSpan<std::byte>(table.size() * stride).data,
            stride,
            {device_.memory().NewCopy(table).data, kPagesPerSlot}};
  }

  TestDevice& device_;
  Heads heads_;
  HeadSlice slice_;
  KvView cache_;
};

const Heads kHeadShapes[] = {{{0, 1, 4, 5}, 64}, {{0, 1}, 2},   {{0, 2}, 48},
                             {{0, 7}, 96},       {{0, 71}, 16}, {{0, 4}, 256}};

TEST_P(AttentionTest, MatchesTheReferenceForPrefillAndDecode) {
  for (const KvFormat format : kFormats) {
    for (const Heads& heads : kHeadShapes) {
      SCOPED_TRACE(absl::StrCat(KvFormatName(format), " ", heads.queries(), "x", heads.size));
      ExpectSameValues(
          [&](TestDevice& device) {
            Layer layer(device, heads, format);
            layer.Step({{0, 0, 570}, {1, 0, 125}}, /*attends=*/false);
            // Chunks that start a sequence and cross page ends, then a lone decode, which is split.
            Values out = layer.Step({{0, 570, 7}, {2, 0, 3}, {1, 125, 5}});
            const Values decode = layer.Step({{0, 577, 1}});
            out.insert(out.end(), decode.begin(), decode.end());
            return out;
          },
          1e-5);
    }
  }
}

TEST_P(AttentionTest, PagesHaveTheSameBytesAsTheReferences) {
  for (const KvFormat format : kFormats) {
    for (const Heads& heads : kHeadShapes) {
      TestDevice reference = Reference();
      TestDevice tuned = Tuned();
      Layer expected(reference, heads, format);
      Layer actual(tuned, heads, format);
      for (Layer* layer : {&expected, &actual}) {
        layer->edit_row = [&](int position, Values& row) {
          row[heads.queries() * heads.size] = 3;  // A constant key channel.
          if (position == 70) row.back() = 1e6;   // Beyond fp16.
          if (position == 71) std::fill_n(row.rbegin(), heads.size, 0.0F);  // A constant value.
        };
        layer->Step({{0, 0, 200}, {1, 0, 127}}, /*attends=*/false);
        layer->Step({{1, 127, 1}}, /*attends=*/false);
      }
      EXPECT_TRUE(actual.Bytes(actual.cache().open) == expected.Bytes(expected.cache().open));
      EXPECT_TRUE(actual.Bytes(actual.cache().sealed) == expected.Bytes(expected.cache().sealed));
    }
  }
}

TEST_P(AttentionTest, RotatesQueriesAndKeysButNotValues) {
  for (const Heads& heads : kHeadShapes) {
    ExpectSameValues(
        [&](TestDevice& device) {
          Layer layer(device, heads, KvFormat::kFp16);
          layer.rotates = true;
          return layer.Step({{1, 60, 9}}, /*attends=*/false);
        },
        2e-6);
  }
}

TEST_P(AttentionTest, OutputDoesNotDependOnChunksOrThreads) {
  constexpr int kLength = 600;
  for (const KvFormat format : kFormats) {
    const auto run = [&](int chunk, int threads) {
      TestDevice device = Tuned(threads);
      Layer layer(device, kHeadShapes[0], format);
      layer.rotates = true;
      Values all;
      for (int first = 0; first < kLength; first += chunk) {
        const Values out = layer.Step({{1, first, std::min(chunk, kLength - first)}});
        all.insert(all.end(), out.begin(), out.end());
      }
      return all;
    };
    const Values whole = run(kLength, 1);
    EXPECT_TRUE(run(1, 2) == whole);
    EXPECT_TRUE(run(37, 3) == whole);
  }
}

TEST_P(AttentionTest, IgnoresWhatAnEarlierSequenceLeftInAPage) {
  TestDevice clean_device = Tuned();
  TestDevice dirty_device = Tuned();
  Layer clean(clean_device, kHeadShapes[0], KvFormat::kInt4);
  Layer dirty(dirty_device, kHeadShapes[0], KvFormat::kInt4);
  const std::vector<std::byte> not_numbers(dirty.Bytes(dirty.cache().open).size(), std::byte{0xFF});
  dirty_device.backend().Upload(not_numbers, dirty.cache().open.data);
  EXPECT_EQ(dirty.Step({{0, 0, 133}}), clean.Step({{0, 0, 133}}));
}

// Some models have a few key channels a hundred times larger than the rest.
TEST_P(AttentionTest, AKeyChannelWithALargeOffsetCostsNoPrecision) {
  const Heads heads = {{0, 1}, 64};
  const auto error_with_offset = [&](float offset) {
    std::vector<Values> outputs;
    for (const KvFormat format : {KvFormat::kFp16, KvFormat::kInt4}) {
      TestDevice device = Tuned();
      Layer layer(device, heads, format);
      layer.edit_row = [&](int /*position*/, Values& row) { row[64 + 3] += offset; };
      outputs.push_back(layer.Step({{0, 0, 400}}));
    }
    return std::sqrt(std::transform_reduce(outputs[0].begin(), outputs[0].end(), outputs[1].begin(),
                                           0.0, std::plus(),
                                           [](double a, double b) { return (a - b) * (a - b); }));
  };
  EXPECT_GT(error_with_offset(0), 0);
  EXPECT_LT(error_with_offset(100), 1.1 * error_with_offset(0));
}

}  // namespace
}  // namespace nybble
