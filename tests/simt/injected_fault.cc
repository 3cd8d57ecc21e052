#include "tests/simt/injected_fault.h"

#include <span>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "tests/simt/machine.h"

namespace simt {

InjectedFault InjectedFault::Parse(std::string_view text) {
  const std::vector<std::string_view> words = absl::StrSplit(text, ',');
  InjectedFault fault{std::string(words.front())};
  for (std::string_view word : std::span(words).subspan(1)) {
    if (word == "overlapped") {
      fault.only_overlapped = true;
    } else if (word == "in-graph") {
      fault.only_in_graph = true;
    } else if (word == "crashes") {
      fault.crashes = true;
    } else if (word == "hangs") {
      fault.hangs = true;
    } else if (absl::ConsumePrefix(&word, "gpu=")) {
      CHECK(absl::SimpleAtoi(word, &fault.gpu)) << text;
    } else {
      CHECK(absl::ConsumePrefix(&word, "every=") && absl::SimpleAtoi(word, &fault.period)) << text;
    }
  }
  return fault;
}

bool InjectedFault::Strikes(const Occasion& occasion) const {
  const bool matches = !site.empty() && occasion.site.find(site) != std::string_view::npos &&
                       (occasion.overlapped || !only_overlapped) &&
                       (occasion.in_graph || !only_in_graph) && (gpu < 0 || gpu == occasion.gpu);
  return matches && ++TheCounts().fault_occasions % period == 0;
}

}  // namespace simt
