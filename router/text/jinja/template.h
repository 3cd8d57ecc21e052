// The part of Jinja that chat templates use, configured as transformers does it.
#ifndef NYBBLE_ROUTER_TEXT_JINJA_TEMPLATE_H_
#define NYBBLE_ROUTER_TEXT_JINJA_TEMPLATE_H_

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "common/base/json.h"
#include "router/text/jinja/text.h"

namespace nybble::jinja {

struct Statement;

inline constexpr size_t kMaxTemplateBytes = size_t{1} << 20;

// Immutable, so any number of threads may share one. Errors are INVALID_ARGUMENT, and begin with
// the line.
class Template {
 public:
  // Strings within the variables that count as the template's own, wholly as `bos_token` does or
  // in part. Each text has its string's bytes.
  using Authored = absl::flat_hash_map<const Json*, Text>;

  static absl::StatusOr<Template> Parse(std::string_view source);

  // `variables` is an object, whose strings are valid UTF-8. They are only ever data.
  absl::StatusOr<Text> Render(const Json& variables, const Authored& authored = {}) const;

  const std::string& source() const { return source_; }

 private:
  Template(std::string_view source, std::shared_ptr<const std::vector<Statement>> body)
      : source_(source), body_(std::move(body)) {}

  std::string source_;
  std::shared_ptr<const std::vector<Statement>> body_;
};

}  // namespace nybble::jinja

#endif  // NYBBLE_ROUTER_TEXT_JINJA_TEMPLATE_H_
