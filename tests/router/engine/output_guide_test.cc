#include "router/engine/output_guide.h"

#include <set>
#include <string>

#include "gmock/gmock.h"
#include "tests/router/text/grammar_rig.h"
#include "tests/router/text/small_tokenizer.h"

namespace nybble::engine {
namespace {

using Ids = std::set<TokenId>;
using testing::ElementsAre;

// For each row. Empty where any token will do.
std::vector<Ids> Allowed(OutputGuide& guide, const std::vector<TokenId>& output,
                         const std::vector<TokenId>& drafts = {}) {
  guide.Ask(output, drafts);
  const std::vector<TokenMask> masks = guide.Await().value();
  std::vector<Ids> rows;
  for (const TokenMask& mask : masks) {
    Ids& ids = rows.emplace_back();
    for (TokenId id = 0; id < std::ssize(mask) * kMaskWordBits; ++id) {
      if (IsAllowed(mask.data(), id)) ids.insert(id);
    }
  }
  return rows;
}

// In kSmallTokenizer, 0 is "a", 1 "b", 10 "aa", 12 the special "<s>" and 13 the plain "<tool>".
TEST(OutputGuideTest, StopTokensComeOnlyAtTheEndAndSpecialTokensOnlyAsMarkers) {
  const auto tokenizer = LoadSmallTokenizer().value();
  const GuideVocabulary vocabulary(*tokenizer, 20);
  grammar::Compiler compiler(*tokenizer, vocabulary.size, {});
  const std::string format =
      grammar::FormatOf({grammar::Constraint::Kind::kRegex, "(a+|<s>|<tool>)c?"})->dump();
  const auto compiled = compiler.Compile(format, [] { return false; }).value();

  OutputGuide plain({}, compiled.get(), /*stop_tokens=*/{1, 10, 19}, vocabulary);
  EXPECT_THAT(Allowed(plain, {}, {13}), ElementsAre(Ids{0, 13}, Ids{1, 2, 10, 19}));
  OutputGuide marked({.markers = {12}}, compiled.get(), {19}, vocabulary);
  EXPECT_THAT(Allowed(marked, {}), ElementsAre(Ids{0, 10, 12, 13}));
}

TEST(OutputGuideTest, ADeadEndIsAnErrorUnlessOnlyADraftLeadsThere) {
  GrammarRig rig;
  const auto compiled = rig.Compile(grammar::FormatOf({grammar::Constraint::Kind::kRegex, "ba"}));
  OutputGuide guide({}, compiled.value().get(), {'a'}, {*rig.tokenizer, 256});
  EXPECT_THAT(Allowed(guide, {}, {'b'}), ElementsAre(Ids{'b'}));
  guide.Ask(ByteIds("b"), {});
  EXPECT_THAT(guide.Await().status().message(), testing::HasSubstr("none of the model's tokens"));
}

class BudgetTest : public testing::Test {
 protected:
  // The text that follows `output` by force.
  std::string Forced(const std::string& output, bool starts_inside = false) {
    const grammar::ReasoningBudget budget{4, "<t>", "</t>", starts_inside, ByteIds(".</t>\n")};
    OutputGuide guide({.budget = budget}, nullptr, {}, {*tokenizer_, 256});
    std::string forced;
    for (Ids ids; !(ids = Allowed(guide, ByteIds(output + forced)).front()).empty();) {
      EXPECT_EQ(ids.size(), 1U);
      forced += static_cast<char>(*ids.begin());
    }
    return forced;
  }

  const std::unique_ptr<text::Tokenizer> tokenizer_ = text::Tokenizer::Bytes();
};

TEST_F(BudgetTest, ClosesTheReasoningOnceItIsSpent) {
  EXPECT_EQ(Forced("abcdefg"), "");
  EXPECT_EQ(Forced("<t>abc"), "");
  EXPECT_EQ(Forced("\n<t>abcd"), ".</t>\n");
  EXPECT_EQ(Forced("abcd", /*starts_inside=*/true), ".</t>\n");
  EXPECT_EQ(Forced("<t></t>abcdefg"), "");
  EXPECT_EQ(Forced("<t>abcd.</t>\n<t>"), ".</t>\n");
}

TEST_F(BudgetTest, AMarkerWithinTheAnswerIsText) {
  EXPECT_EQ(Forced("<t></t>Reasoning begins with the tag <t>, you see"), "");
}

TEST_F(BudgetTest, DraftsAreCountedAheadButNotKept) {
  OutputGuide guide({.budget = {{2, "<t>", "</t>", true, ByteIds("</t>")}}}, nullptr, {},
                    {*tokenizer_, 256});
  EXPECT_THAT(Allowed(guide, ByteIds("a"), ByteIds("b<")), ElementsAre(Ids(), Ids{'<'}, Ids{'/'}));
  EXPECT_THAT(Allowed(guide, ByteIds("a")), ElementsAre(Ids()));
}

}  // namespace
}  // namespace nybble::engine
