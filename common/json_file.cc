#include "common/json_file.h"

#include <cerrno>
#include <fstream>
#include <string>
#include <system_error>

#include "absl/strings/str_cat.h"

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
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  if (error) return absl::ErrnoToStatus(error.value(), absl::StrCat("cannot read ", path.string()));
  if (size > kMaxJsonBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat(path.string(), " is larger than the limit of ", kMaxJsonBytes >> 20, " MiB"));
  }
  std::string text(size, '\0');
  std::ifstream file(path, std::ios::binary);
  if (!file.read(text.data(), static_cast<std::streamsize>(size))) {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot read ", path.string()));
  }
  return ParseJsonObject(text, path.string());
}

}  // namespace nybble
