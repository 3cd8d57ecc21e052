#include "router/text/grammar/schema_context.h"

#include <mutex>
#include <set>
#include <string>

#include "absl/log/log.h"
#include "absl/strings/str_cat.h"

namespace nybble::grammar {
namespace {

constexpr int64_t kWorkOfAnySchema = 256 << 10;
constexpr int64_t kWorkPerByte = 32;

void LogOnce(const std::string& what) {
  static std::mutex mutex;
  static auto& logged = *new std::set<std::string>;
  const std::scoped_lock lock(mutex);
  LOG_IF(WARNING, logged.insert(what).second)
      << "A tool that is not strict has " << what
      << " in its schema, which cannot be enforced. The rest is. This is logged once.";
}

}  // namespace

SchemaContext::SchemaContext(Strictness strictness, size_t schema_bytes)
    : strictness_(strictness),
      work_left_(kWorkOfAnySchema + kWorkPerByte * static_cast<int64_t>(schema_bytes)) {}

bool SchemaContext::Spend(size_t work) {
  work_left_ -= static_cast<int64_t>(work);
  if (work_left_ < 0) Refuse("is too complex: its alternatives multiply out to too many");
  return status_.ok();
}

void SchemaContext::CannotEnforce(const SchemaNode& node, std::string_view keyword,
                                  std::string_view circumstance) {
  const std::string what =
      absl::StrCat("`", keyword, "`", circumstance.empty() ? "" : " ", circumstance);
  if (is_lenient()) {
    LogOnce(what);
  } else if (status_.ok()) {
    Refuse(absl::StrCat("has ", what, " at ", node.Place(), ", which cannot be enforced"));
  }
}

void SchemaContext::Refuse(std::string_view problem) {
  if (status_.ok()) status_ = absl::InvalidArgumentError(problem);
}

}  // namespace nybble::grammar
