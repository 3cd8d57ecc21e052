// The input is a tokenizer.json, a NUL and a text.
#include "router/text/tokenizer.h"

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "absl/log/check.h"
#include "absl/strings/str_split.h"
#include "router/text/detokenizer.h"
#include "router/text/unicode.h"
#include "tests/fuzz/scratch_file.h"

namespace nybble {

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::pair<std::string_view, std::string_view> parts = absl::StrSplit(
      std::string_view(reinterpret_cast<const char*>(data), size), absl::MaxSplits('\0', 1));
  const auto& [file, text] = parts;
  const auto tokenizer = Tokenizer::Load(FolderWith("tokenizer.json", file));
  if (!tokenizer.ok()) return 0;
  const auto encoding =
      (*tokenizer)->Encode(text, {.add_special_tokens = true, .with_spans = true});
  if (!encoding.ok()) return 0;
  for (const auto& [begin, end] : encoding->spans) CHECK(begin <= end && end <= text.size());

  Detokenizer detokenizer(**tokenizer, {});
  std::string decoded;
  for (const TokenId id : encoding->ids) decoded += detokenizer.Push(id);
  decoded += detokenizer.Flush();
  CHECK_EQ(ValidUtf8Size(decoded), decoded.size());
  return 0;
}

}  // namespace nybble
