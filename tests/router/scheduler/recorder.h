// A listener for tests, and requests that carry one.
#ifndef NYBBLE_TESTS_ROUTER_SCHEDULER_RECORDER_H_
#define NYBBLE_TESTS_ROUTER_SCHEDULER_RECORDER_H_

#include <algorithm>
#include <atomic>
#include <climits>
#include <latch>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "common/base/token_id.h"
#include "common/protocol/scored_token.h"
#include "router/scheduler/sequence_request.h"
#include "tests/router/scheduler/fake_executor.h"

namespace nybble {

// Another thread may set `cancel` at any time, and read the rest after waiting for `flushed_end`.
struct Recorder : scheduler::SequenceListener {
  std::vector<ScoredToken> expected;
  int tokens_wanted = 0;  // Generated ones. Lower it to stop early, as a stop string does.
  std::atomic<bool> cancel = false;

  std::vector<ScoredToken> tokens;
  absl::Status error;
  int starts = 0;
  int cached_tokens = 0;
  std::latch flushed_end{1};

  bool ended() const { return tokens_wanted == 0 || !error.ok(); }

  bool cancelled() const override { return cancel; }
  void OnStart() override { ++starts; }
  void OnCachedTokens(int count) override { cached_tokens += count; }
  void OnPromptToken(ScoredToken token) override { tokens.push_back(std::move(token)); }

  bool OnToken(ScoredToken token) override {
    CHECK(!ended());
    tokens.push_back(std::move(token));
    return --tokens_wanted > 0;
  }

  void OnError(absl::Status status) override {
    CHECK(!ended());
    error = std::move(status);
  }

  void Flush() override {
    if (ended() && !flushed_end.try_wait()) flushed_end.count_down();
  }
};

// At half of the places it allows only some of the low ids, by a hash of the whole output.
struct HashGuide : scheduler::TokenGuide {
  static TokenMask MaskAfter(std::span<const TokenId> output) {
    uint32_t hash = 1;
    for (const TokenId id : output) hash = (hash + id) * 0x9E3779B9;
    if (hash >> 31 == 0) return {};
    TokenMask mask(MaskWords(kEchoToken) - 1);  // Short of the tokens that have an effect.
    std::ranges::fill(std::span(mask).subspan(2), hash | hash >> 7);
    return mask;
  }

  void Ask(std::span<const TokenId> output, std::span<const TokenId> drafts) override {
    CHECK(masks.empty() && std::ranges::mismatch(seen, output).in1 == seen.end());
    seen.assign(output.begin(), output.end());
    std::vector<TokenId> tokens = seen;
    masks = {MaskAfter(tokens)};
    for (const TokenId draft : drafts) {
      tokens.push_back(draft);
      if ((tokens.size() + draft) % 11 == 0) break;  // The list may end at any draft.
      masks.push_back(MaskAfter(tokens));
    }
  }

  absl::StatusOr<std::vector<TokenMask>> Await() override {
    if (std::ssize(seen) >= fails_after) return absl::InternalError("No mask");
    return std::exchange(masks, {});
  }

  std::vector<TokenId> seen;
  std::vector<TokenMask> masks;
  int fails_after = INT_MAX;
};

// No two prompts share a token.
inline scheduler::SequenceRequest MakeRequest(int prompt_length, int max_new_tokens) {
  static std::atomic<TokenId> next_token = 1000;
  scheduler::SequenceRequest request{.max_new_tokens = max_new_tokens};
  for (int i = 0; i < prompt_length; ++i) request.prompt.push_back(next_token++);
  return request;
}

inline std::shared_ptr<Recorder> Record(scheduler::SequenceRequest& request,
                                        const Capacity& model = {}) {
  auto recorder = std::make_shared<Recorder>();
  recorder->expected =
      ExpectedTokens(request, model, request.guide ? HashGuide::MaskAfter : nullptr);
  recorder->tokens_wanted = request.max_new_tokens;
  request.listener = recorder;
  return recorder;
}

}  // namespace nybble

#endif  // NYBBLE_TESTS_ROUTER_SCHEDULER_RECORDER_H_
