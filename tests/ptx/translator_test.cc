// Small hand-written kernels, whose expected results come from the PTX manual.
#include "tests/ptx/translator.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <random>
#include <string>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "tests/ptx/warp.h"
#include "tests/simt/allocations.h"
#include "tests/simt/fragments.h"
#include "tests/simt/instructions.h"

namespace ptx {
namespace {

using testing::AllOf;
using testing::HasSubstr;

// Each thread loads %r0 to %r11 from its own words, runs the body, and stores %r0 to %r3 there.
using Words = std::array<uint32_t, 12>;
using Threads = std::vector<Words>;

constexpr std::string_view kBeforeBody = R"(.version 8.8
.target sm_90
.address_size 64
.extern .shared .align 16 .b8 shared[];
.visible .entry Test(.param .align 8 .b8 args[8]) {
  .reg .pred %p<2>; .reg .b16 %h<2>; .reg .b32 %r<12>, %thread; .reg .b64 %rd<2>, %words;
  griddepcontrol.wait;
  mov.u32 %thread, %tid.x;
  ld.param.u64 %words, [args];
  mad.wide.u32 %words, %thread, 48, %words;
  ld.global.v4.u32 {%r0, %r1, %r2, %r3}, [%words];
  ld.global.v4.u32 {%r4, %r5, %r6, %r7}, [%words+16];
  ld.global.v4.u32 {%r8, %r9, %r10, %r11}, [%words+32];
)";
constexpr std::string_view kAfterBody = R"(
  st.global.v4.u32 [%words], {%r0, %r1, %r2, %r3};
  ret;
})";

absl::StatusOr<Threads> RunBody(std::string_view body, Threads threads = Threads(kLanes),
                                bool miscomputes = false) {
  ABSL_ASSIGN_OR_RETURN(const auto kernels, Translate(absl::StrCat(kBeforeBody, body, kAfterBody)));
  const RunnableKernel kernel(kernels.at(0));
  const size_t bytes = threads.size() * sizeof(Words);
  void* const memory = std::memcpy(simt::Allocate(bytes, 0), threads.data(), bytes);
  const absl::Cleanup release = [&] { simt::Free(*simt::StartingAt(memory)); };
  const std::string fault = simt::RunGrid({.kernel = &kernel,
                                           .args = static_cast<const void*>(&memory),
                                           .threads = static_cast<int>(threads.size()),
                                           .shared_bytes = 4 * threads.size(),
                                           .miscomputes = miscomputes});
  if (!fault.empty()) return absl::InternalError(fault);
  std::memcpy(threads.data(), memory, bytes);
  return threads;
}

std::string ErrorOf(std::string_view body) { return std::string(RunBody(body).status().message()); }

uint32_t Bits(float value) { return std::bit_cast<uint32_t>(value); }

TEST(PtxTest, AnUnknownInstructionIsAnErrorEvenWhereNoThreadReachesIt) {
  EXPECT_EQ(ErrorOf("ret;\nwgmma.fence.sync.aligned;"),
            "line 15 of the PTX: unknown instruction wgmma.fence.sync.aligned: "
            "wgmma.fence.sync.aligned;");
}

TEST(PtxTest, SoIsAnythingElseThatIsUnknown) {
  for (const auto& [body, cause] :
       {std::pair{"add.rm.f32 %r0, %r1, %r2;", "unknown instruction add.rm.f32"},
        {"mov.u32 %r0, %clock;", "an operand is unknown"},
        {"mov.u32 %r0, %r12;", "an operand is unknown"},
        {"add.s32 %r0, %r1;", "does not suit"},
        {"add.s32 %r0, %r1, %rd0;", "does not suit"},
        {"bar.sync 1;", "does not suit"},
        {"bra Nowhere;", "an operand is unknown"},
        {"@%r0 ret;", "the guard is no predicate"},
        {".shared .align 4 .b8 fixed[4];", "expected a known directive"},
        {".pragma \"new\";", "expected a known pragma"}}) {
    EXPECT_THAT(ErrorOf(body), AllOf(HasSubstr(cause), HasSubstr(body)));
  }
  EXPECT_THAT(Translate(kBeforeBody).status().message(), HasSubstr("found the end"));
}

TEST(PtxTest, InstructionsFollowTheManualAtTheirEdges) {
  for (const auto& [body, expected] : std::initializer_list<std::pair<const char*, uint32_t>>{
           {"shl.b32 %r0, 1, 32;", 0},
           {"shr.s32 %r0, -8, 40;", 0xFFFFFFFF},
           {"div.s32 %r0, -7, 2;", -3},
           {"mul.hi.s32 %r0, -2, 0x40000000;", -1},
           {"mul.wide.s32 %rd0, -2, 3; mov.b64 {%r1, %r0}, %rd0;", -1},
           {"mov.b16 %h0, 0x180; cvt.s32.s8 %r0, %h0;", -128},
           {"bfi.b32 %r0, 0xAB, 0xFFFFFFFF, 28, 8;", 0xBFFFFFFF},
           {"prmt.b32 %r0, 0x33221100, 0xF7665544, 0xF971;", 0xFF00F711},
           {"lop3.b32 %r0, 0x1234, 0x00FF, 0x6400, (0xF0 & 0xCC) | 0xAA;", 0x6434},
           {"max.f32 %r0, 0f7FC00000, 0fBF800000;", Bits(-1)},
           {"min.f32 %r0, 0f00000000, 0f80000000;", Bits(-0.0F)},
           {"add.rz.f32 %r0, 0f3F800000, 0f33C00000;", Bits(1)},     // 1 + 1.5 * 2^-24
           {"add.rz.f32 %r0, 0f30000000, 0fBF800000;", 0xBF7FFFFF},  // 2^-31 - 1
           {"copysign.f32 %r0, 0fBF800000, 0f40000000;", Bits(-2)},
           {"setp.ne.f32 %p0, 0f7FC00000, 0f00000000; selp.u32 %r0, 1, 2, %p0;", 2},
           {"cvt.rni.s32.f32 %r0, 0f40200000;", 2},                        // 2.5
           {"cvt.rzi.s32.f32 %r0, 0f7F800000;", 0x7FFFFFFF},               // Infinity.
           {"cvt.rn.f16x2.f32 %r0, 0f45001000, 0f45003000;", 0x68006802},  // 2049 and 2051.
           // (1 + 2^-10)^2 - (1 + 2^-9) is 2^-20, which rounding the product first would lose.
           {"fma.rn.f16x2 %r0, 0x3C01, 0x3C01, 0xBC02;", 16},
           {"ex2.approx.ftz.f32 %r0, 0fC2FE0000;", 0},  // 2^-127 is subnormal.
           {"shfl.sync.bfly.b32 %r0, %thread, 5, 31, -1;", 5}}) {
    EXPECT_EQ(RunBody(body).value()[0][0], expected) << body;
  }
}

TEST(PtxTest, ApproximateInstructionsAreNoisyWithinTheManualsBounds) {
  Threads inputs(256);
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i][1] = Bits(0.3F + 0.037F * i);
  struct Case {
    const char* body;
    double (*exact)(double);
    double bound;  // As a share of the result.
  };
  for (const auto& [body, exact, bound] :
       {Case{"ex2.approx.ftz.f32 %r0, %r1;", [](double x) { return std::exp2(x); }, 0x1p-22},
        {"rsqrt.approx.f32 %r0, %r1;", [](double x) { return 1 / std::sqrt(x); }, 1.28e-7},
        {"rcp.approx.ftz.f32 %r0, %r1;", [](double x) { return 1 / x; }, 0x1p-23},
        {"div.approx.f32 %r0, 0f40400000, %r1;", [](double x) { return 3 / x; }, 0x1p-22}}) {
    const Threads outputs = RunBody(body, inputs).value();
    int not_nearest = 0;
    for (const Words& words : outputs) {
      const double expected = exact(std::bit_cast<float>(words[1]));
      EXPECT_NEAR(std::bit_cast<float>(words[0]), expected, bound * expected) << body;
      not_nearest += words[0] == Bits(static_cast<float>(expected)) ? 0 : 1;
    }
    EXPECT_GT(not_nearest, 25) << body;
  }
}

// %r0 to %r3 are C and D, %r4 to %r7 are A, and %r8 and %r9 are B.
constexpr std::string_view kMma8 =
    "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%r0, %r1, %r2, %r3}, {%r4, %r5}, {%r8}, "
    "{%r0, %r1, %r2, %r3};";
constexpr std::string_view kMma16 =
    "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%r0, %r1, %r2, %r3}, {%r4, %r5, %r6, %r7}, "
    "{%r8, %r9}, {%r0, %r1, %r2, %r3};";

TEST(PtxTest, TensorCoresHaveTheLayoutsOfCutlass) {
  std::mt19937 random(1);
  int a[16][16];
  int b[16][8];
  int c[16][8];
  Threads inputs(kLanes);
  const auto draw = [&](auto& matrix, simt::Place place) {
    return matrix[place.row][place.col] = static_cast<int>(random() % 19) - 9;
  };
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto set_half = [&](int first_word, int element, int value) {
      inputs[lane][first_word + element / 2] |= uint32_t{simt::ToHalf(value)} << element % 2 * 16;
    };
    for (int i = 0; i < 4; ++i) inputs[lane][i] = Bits(draw(c, simt::PlaceInC(lane, i)));
    for (int i = 0; i < 8; ++i) set_half(4, i, draw(a, simt::PlaceInA(lane, i)));
    for (int i = 0; i < 4; ++i) set_half(8, i, draw(b, simt::PlaceInB(lane, i)));
  }
  for (const auto& [body, depth] : {std::pair{kMma8, 8}, {kMma16, 16}}) {
    const Threads outputs = RunBody(body, inputs).value();
    for (int lane = 0; lane < kLanes; ++lane) {
      for (int i = 0; i < 4; ++i) {
        const auto [row, col] = simt::PlaceInC(lane, i);
        int expected = c[row][col];
        for (int k = 0; k < depth; ++k) expected += a[row][k] * b[k][col];
        ASSERT_EQ(std::bit_cast<float>(outputs[lane][i]), expected) << depth << " " << lane;
      }
    }
  }
}

TEST(PtxTest, TensorCoresCutTheirSumsTowardZero) {
  // The 16 products of 1/16 and 1.75 add 1.75. Floats are 2 apart from 2^24 on, and 1 apart below.
  constexpr uint32_t kA = 0x2C002C00;
  constexpr uint32_t kB = 0x3F003F00;
  const Threads inputs(kLanes, {Bits(0x1p24F), Bits(-0x1p24F - 4), 0, 0, kA, kA, kA, kA, kB, kB});
  const Words sums = RunBody(kMma16, inputs).value()[0];
  EXPECT_EQ(std::bit_cast<float>(sums[0]), 0x1p24F);       // The nearest is 2 more.
  EXPECT_EQ(std::bit_cast<float>(sums[1]), -0x1p24F - 2);  // Rounding down would give 2 less.
  EXPECT_EQ(std::bit_cast<float>(sums[2]), 1.75F);
}

TEST(PtxTest, LanesPartAtBranchesAndJoinAgain) {
  // Each lane sums the numbers up to its own, and then takes the sum of its neighbour.
  constexpr std::string_view kBody = R"(
    Again: setp.gt.u32 %p0, %r1, %thread;
    @%p0 bra Done;
    add.u32 %r2, %r2, %r1;
    add.u32 %r1, %r1, 1;
    bra.uni Again;
    Done: shfl.sync.bfly.b32 %r0, %r2, 1, 31, -1;
    setp.lt.u32 %p1, %thread, 7;
    @!%p1 mov.u32 %r3, 9;)";
  const Threads outputs = RunBody(kBody, Threads(64)).value();
  for (uint32_t thread = 0; thread < outputs.size(); ++thread) {
    const uint32_t neighbour = thread ^ 1;
    EXPECT_EQ(outputs[thread][0], neighbour * (neighbour + 1) / 2);
    EXPECT_EQ(outputs[thread][3], thread < 7 ? 0 : 9);
  }
}

TEST(PtxTest, WhatInactiveLanesHoldDoesNotSteerABranch) {
  // The inner predicate takes over the slot of %ones, which has all bits set in every lane.
  constexpr std::string_view kBody = R"(
    .reg .b32 %ones;
    setp.lt.u32 %p0, %thread, 16;
    mov.u32 %ones, -1;
    mov.u32 %r1, %ones;
    @%p0 bra Done;
    setp.eq.u32 %p1, %thread, 20;
    @%p1 bra Done;
    @%p0 ret;
    mov.u32 %r0, 1;
    Done:)";
  const Threads outputs = RunBody(kBody).value();
  for (int lane = 0; lane < kLanes; ++lane) {
    EXPECT_EQ(outputs[lane][0], lane < 16 || lane == 20 ? 0 : 1) << lane;
  }
}

// Each thread writes its word of shared memory, runs `between`, and reads the first thread's word.
std::string ThroughSharedMemory(std::string_view write, std::string_view between) {
  return absl::StrCat("mov.u32 %r4, shared; mad.lo.u32 %r5, %thread, 4, %r4;", write, between,
                      "ld.shared.u32 %r0, [%r4];");
}

TEST(PtxTest, TheEmulatorsChecksApplyToEachLane) {
  constexpr std::string_view kStore = "st.shared.u32 [%r5], 7;";
  EXPECT_EQ(RunBody(ThroughSharedMemory(kStore, "bar.sync 0;"), Threads(64)).value()[63][0], 7);
  for (const auto& [body, fault] : std::initializer_list<std::pair<std::string, const char*>>{
           {ThroughSharedMemory(kStore, ""), "a barrier is missing after a write"},
           {ThroughSharedMemory("st.shared.u32 [%r5+4], 7;", ""),
            "shared memory is accessed out of bounds by thread 31"},
           {ThroughSharedMemory("cp.async.cg.shared.global [%r4], [%words], 16;", ""),
            "before the wait for its copy"},
           {"ld.global.u32 %r0, [%words+48];",
            "global memory is accessed out of bounds by thread 31"},
           {"ld.global.u32 %r0, [%words+2];", "misaligned"},
           {"ld.param.u32 %r0, [args+8];", "a parameter or local memory is accessed out of bounds"},
           {"setp.lt.u32 %p0, %thread, 16; @%p0 shfl.sync.bfly.b32 %r0, %r0, 1, 31, -1;",
            "only part of a warp"}}) {
    EXPECT_THAT(ErrorOf(body), HasSubstr(fault)) << body;
  }
}

TEST(PtxTest, APlantedFaultFlipsABitOfEachThreadsLastStore) {
  const Threads outputs = RunBody("", Threads(64), /*miscomputes=*/true).value();
  EXPECT_THAT(outputs, testing::Each(Words{0, 0, 0, 1 << 24}));
}

}  // namespace
}  // namespace ptx
