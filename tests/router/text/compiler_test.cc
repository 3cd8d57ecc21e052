#include "router/text/grammar/compiler.h"

#include <algorithm>
#include <iterator>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "tests/router/text/grammar_rig.h"

namespace nybble::grammar {
namespace {

using testing::HasSubstr;

absl::StatusOr<Json> Regex(const std::string& text) {
  return FormatOf({Constraint::Kind::kRegex, text});
}

// Tens of thousands of states, which take seconds.
absl::StatusOr<Json> SlowFormat() {
  std::string regex;
  for (int index = 0; index < 3000; ++index) regex += "(a|.b){0,99}" + std::to_string(index);
  return Regex(regex);
}

TEST(CompilerTest, KeepsTheLatestGrammarsAndMatchersOutliveThem) {
  GrammarRig rig({.max_cached_grammars = 2});
  Matcher matcher = rig.Compile(Regex("a")).value()->NewMatcher();
  const auto second = rig.Compile(Regex("b")).value();
  ASSERT_TRUE(rig.Compile(Regex("c")).ok());
  EXPECT_EQ(rig.Compile(Regex("b")).value(), second);
  ASSERT_TRUE(rig.Compile(Regex("d")).ok());
  for (const auto& [text, is_cached] :
       {std::pair{"a", false}, {"b", true}, {"c", false}, {"d", true}}) {
    EXPECT_EQ(rig.compiler.Find(Regex(text)->dump()).has_value(), is_cached) << text;
  }
  matcher.Ask(ByteIds("a"), {});
  EXPECT_TRUE(matcher.Await().value().front().is_complete);
}

TEST(CompilerTest, AGrammarLargerThanTheCacheStillWorks) {
  GrammarRig rig({.max_cached_bytes = 1});
  EXPECT_TRUE(rig.Allows(*rig.Compile(Regex("a")).value(), "a"));
  EXPECT_FALSE(rig.compiler.Find(Regex("a")->dump()).has_value());
}

TEST(CompilerTest, ASlowCompileEndsAtTheLimitAndIsNotTriedAgain) {
  GrammarRig rig({.max_seconds = 0.05});
  const absl::Status status = rig.Compile(SlowFormat()).status();
  EXPECT_EQ(status, absl::InvalidArgumentError("takes more than 0.05 seconds to compile"));
  EXPECT_EQ(rig.compiler.Find(SlowFormat()->dump()).value().status(), status);
}

TEST(CompilerTest, AnAbandonedCompileIsNotRemembered) {
  GrammarRig rig;
  const std::string format = SlowFormat()->dump();
  EXPECT_TRUE(absl::IsCancelled(rig.compiler.Compile(format, [] { return true; }).status()));
  EXPECT_FALSE(rig.compiler.Find(format).has_value());
}

TEST(CompilerTest, AMissingProgramIsNamed) {
  EXPECT_THAT(GrammarRig({.program = "/no/such/program"}).Compile(Regex("a")).status().message(),
              HasSubstr("Cannot start nybble-grammar"));
}

// More than a socket holds.
TEST(MatcherTest, ABurstOfMatchersLosesNone) {
  GrammarRig rig;
  const auto compiled = rig.Compile(Regex("a")).value();
  std::vector<Matcher> matchers;
  std::generate_n(std::back_inserter(matchers), 500, [&] { return compiled->NewMatcher(); });
  for (Matcher& matcher : matchers) {
    matcher.Ask({}, {});
    ASSERT_EQ(matcher.Await().status(), absl::OkStatus());
  }
}

TEST(MatcherTest, DraftsLeaveNoTraceAndAForbiddenTokenIsAnError) {
  GrammarRig rig;
  Matcher matcher = rig.Compile(Regex("abc?")).value()->NewMatcher();
  matcher.Ask(ByteIds("a"), ByteIds("bxc"));
  const std::vector<Matcher::Next> rows = matcher.Await().value();
  ASSERT_EQ(rows.size(), 2U);
  EXPECT_TRUE(IsAllowed(rows[1].tokens.data(), 'c') && rows[1].is_complete);
  matcher.Ask(ByteIds("a"), {});
  const Matcher::Next again = matcher.Await().value().front();
  EXPECT_TRUE(again.tokens == rows[0].tokens && !again.is_complete);
  matcher.Ask(ByteIds("ax"), {});
  EXPECT_TRUE(absl::IsInternal(matcher.Await().status()));
}

// Every split of the text is another parse, so each token costs more than the last.
TEST(MatcherTest, AnAmbiguousGrammarRunsOutOfTime) {
  GrammarRig rig;
  Matcher matcher = rig.Compile(FormatOf({Constraint::Kind::kEbnf, R"(root ::= root root | "a")"}))
                        .value()
                        ->NewMatcher();
  matcher.Ask(std::vector<TokenId>(20'000, 'a'), {});
  EXPECT_THAT(matcher.Await().status().message(), HasSubstr("took too long"));
}

}  // namespace
}  // namespace nybble::grammar
