#include "router/text/grammar/matcher.h"

#include <cstdint>
#include <optional>

#include "absl/time/clock.h"

namespace nybble::grammar {
namespace {

// The process ends itself long before. This is for one that has been stopped, or gets no processor.
constexpr absl::Duration kMaxWait = absl::Seconds(10);

}  // namespace

void Matcher::Ask(std::span<const TokenId> output, std::span<const TokenId> drafts) {
  output = output.subspan(std::exchange(sent_tokens_, output.size()));
  std::vector<TokenId> message(output.begin(), output.end());
  message.push_back(kNoToken);
  message.insert(message.end(), drafts.begin(), drafts.end());
  channel_.Send(message);
  deadline_ = absl::Now() + kMaxWait;
}

absl::StatusOr<std::vector<Matcher::Next>> Matcher::Await() {
  const size_t row_words = 1 + MaskWords(vocab_size_);
  const std::optional<std::vector<uint32_t>> words = channel_.Receive<uint32_t>(deadline_);
  if (!words || words->empty() || words->size() % row_words != 0) {
    channel_ = Channel();
    return absl::InternalError(
        "The request's grammar took too long to find the tokens that it allows, or its process "
        "failed");
  }
  std::vector<Next> rows;
  for (std::span rest(*words); !rest.empty(); rest = rest.subspan(row_words)) {
    const std::span row = rest.first(row_words);
    rows.push_back({{row.begin() + 1, row.end()}, row.front() != 0});
  }
  return rows;
}

}  // namespace nybble::grammar
