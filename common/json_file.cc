#include "common/json_file.h"

#include <algorithm>
#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/text_file.h"

namespace nybble {
namespace {

// Checked before parsing, because copying or printing a parsed value recurses once per level.
bool NestsTooDeeply(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size() && depth <= kMaxJsonDepth; ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (c == '\\') ++i;
    } else if (text.substr(i).starts_with("//")) {
      i = std::min(text.find_first_of("\r\n", i), text.size());
    } else if (text.substr(i).starts_with("/*")) {
      i = std::min(text.find("*/", i + 2), text.size()) + 1;
    } else if (c == '[' || c == '{') {
      ++depth;
    } else if (c == ']' || c == '}') {
      --depth;
    }
  }
  return depth > kMaxJsonDepth;
}

}  // namespace

absl::StatusOr<nlohmann::json> ParseJsonObject(std::string_view text, std::string_view source) {
  if (NestsTooDeeply(text)) {
    return absl::InvalidArgumentError(
        absl::StrCat(source, " nests deeper than the limit of ", kMaxJsonDepth, " levels"));
  }
  try {
    nlohmann::json value = nlohmann::json::parse(text, /*cb=*/nullptr, /*allow_exceptions=*/true,
                                                 /*ignore_comments=*/true);
    if (value.is_object()) return value;
    return absl::InvalidArgumentError(absl::StrCat(source, " does not hold a JSON object"));
  } catch (const nlohmann::json::exception& error) {
    // The text is "[json.exception.<kind>] <cause>", and the cause may quote a long token.
    std::string_view cause = error.what();
    cause = cause.substr(cause.find(' ') + 1, 200);
    return absl::InvalidArgumentError(absl::StrCat(source, " is not valid UTF-8 JSON: ", cause));
  }
}

absl::StatusOr<nlohmann::json> ReadJsonObject(const std::filesystem::path& path) {
  ABSL_ASSIGN_OR_RETURN(const std::string text, ReadWholeFile(path, kMaxJsonBytes));
  return ParseJsonObject(text, path.string());
}

}  // namespace nybble
