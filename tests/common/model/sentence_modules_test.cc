#include "common/model/source/sentence_modules.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <string>

#include "absl/strings/str_cat.h"
#include "common/model/source/folder_source.h"

namespace nybble::source {
namespace {

namespace fs = std::filesystem;
using Mode = Pooling::Mode;
using testing::HasSubstr;

constexpr char kPoolingFile[] = "1_Pooling/config.json";

// A modules.json with `more` after its first two modules.
std::string ModulesWith(std::string_view more) {
  return absl::StrCat(R"([{"path": "", "type": "sentence_transformers.models.Transformer"},
      {"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"})",
                      more, "]");
}

absl::StatusOr<std::optional<Pooling>> Read(std::map<std::string, std::string> files) {
  const fs::path folder =
      fs::path(testing::TempDir()) / testing::UnitTest::GetInstance()->current_test_info()->name();
  files.insert({{kModulesFile, ModulesWith("")}, {kPoolingFile, "{}"}});
  fs::create_directories(folder / "1_Pooling");
  for (const auto& [name, text] : files) std::ofstream(folder / name) << text;
  absl::StatusOr<std::optional<Pooling>> pooling = ReadPooling(FolderSource(folder), 64);
  fs::remove_all(folder);
  return pooling;
}

Pooling PoolingOf(const std::map<std::string, std::string>& files) {
  const std::optional<Pooling> pooling = Read(files).value();
  EXPECT_TRUE(pooling.has_value());
  return pooling.value_or(Pooling());
}

std::string ErrorOf(const std::string& name, const std::string& text) {
  return std::string(Read({{name, text}}).status().message());
}

TEST(SentenceModulesTest, ReadsEachFormOfTheMode) {
  EXPECT_EQ(PoolingOf({}).mode, Mode::kMean);
  EXPECT_EQ(PoolingOf({{kPoolingFile, R"({"pooling_mode": "max"})"}}).mode, Mode::kMax);
  EXPECT_EQ(PoolingOf({{kPoolingFile, R"({"pooling_mode": ["max"]})"}}).mode, Mode::kMax);
  EXPECT_EQ(PoolingOf({{kPoolingFile, R"({"pooling_mode_lasttoken": true})"}}).mode,
            Mode::kLastToken);
}

TEST(SentenceModulesTest, ReadsNewerClassNamesAfterAByteOrderMark) {
  const std::string modules = ModulesWith(
      R"(, {"path": "2_Normalize", "type": "sentence_transformers.base.modules.Normalize"})");
  EXPECT_TRUE(PoolingOf({{kModulesFile, "\xEF\xBB\xBF" + modules + "\r\n"}}).normalizes);
  EXPECT_FALSE(PoolingOf({}).normalizes);
}

TEST(SentenceModulesTest, AModelWithoutAPoolingModuleGenerates) {
  EXPECT_EQ(Read({{kModulesFile, R"([{"path": "", "type": "sentence_transformers.Transformer"},
                                     {"path": "1", "type": "sentence_transformers.LogitScore"}])"}})
                .value(),
            std::nullopt);
}

TEST(SentenceModulesTest, RefusesByNameWhatItWouldGetWrong) {
  EXPECT_THAT(ErrorOf(kModulesFile, ModulesWith(R"(, {"type": "sentence_transformers.Dense"})")),
              HasSubstr("modules[2].type is \"sentence_transformers.Dense\""));
  EXPECT_THAT(ErrorOf(kModulesFile, ModulesWith(R"(, {"type": "custom.Normalize"})")),
              HasSubstr("custom.Normalize"));
  EXPECT_THAT(ErrorOf(kModulesFile, R"([{"path": "../up", "type": "a.Pooling"}])"),
              HasSubstr("a folder inside the model's"));
  EXPECT_THAT(ErrorOf(kModulesFile, R"([{"path": "absent", "type": "a.Pooling"}])"),
              HasSubstr("absent/config.json, which modules.json names"));
  EXPECT_THAT(ErrorOf(kModulesFile, "[{"), HasSubstr("modules.json"));
  EXPECT_THAT(ErrorOf(kPoolingFile, R"({"pooling_mode_cls_token": true})"), HasSubstr("\"cls\""));
  EXPECT_THAT(ErrorOf(kPoolingFile, R"({"pooling_mode": ["max", "mean"]})"), HasSubstr("joins"));
  EXPECT_THAT(ErrorOf(kSentenceEncoderFile, R"({"do_lower_case": true})"),
              HasSubstr("do_lower_case"));
  EXPECT_THAT(ErrorOf(kSentenceModelFile, R"({"default_prompt_name": "query"})"),
              HasSubstr("prompts.query"));
  EXPECT_THAT(
      Read({{kPoolingFile, R"({"include_prompt": false})"},
            {kSentenceModelFile, R"({"default_prompt_name": "q", "prompts": {"q": "Find: "}})"}})
          .status()
          .message(),
      HasSubstr("include_prompt"));
}

}  // namespace
}  // namespace nybble::source
