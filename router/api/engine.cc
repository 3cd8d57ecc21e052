#include "router/api/engine.h"

#include <utility>
#include <variant>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "router/api/output_decoder.h"

namespace nybble {
namespace {

// A prompt up to this many bytes or ids takes well under a millisecond, so it stays on the caller's
// thread and never waits behind a long one.
constexpr size_t kShortPrompt = 2048;

// One huge text leaves a thread for the others.
constexpr int kWorkerThreads = 2;

}  // namespace

Engine::Engine(const Tokenizer& tokenizer, Scheduler& scheduler, RequestLimits limits)
    : tokenizer_(tokenizer),
      scheduler_(scheduler),
      limits_(std::move(limits)),
      workers_(kWorkerThreads) {}

void Engine::Generate(RawRequest request, const std::shared_ptr<Generation>& generation) {
  const absl::Status checked = PrecheckRequest(request, limits_, tokenizer_);
  absl::StatusOr<Ticket> ticket = checked.ok() ? scheduler_.Reserve() : checked;
  if (!ticket.ok()) {
    generation->Refuse(ticket.status());
    return;
  }
  const size_t size = std::visit([](const auto& prompt) { return prompt.size(); }, request.prompt);
  auto job = [this, request = std::move(request), generation,
              ticket = *std::move(ticket)]() mutable {
    const absl::Status submitted = Submit(std::move(request), generation, std::move(ticket));
    if (!submitted.ok()) generation->Refuse(submitted);
  };
  if (size <= kShortPrompt) {
    job();
  } else {
    workers_.Add(std::move(job));
  }
}

absl::Status Engine::Submit(RawRequest request, const std::shared_ptr<Generation>& generation,
                            Ticket ticket) {
  if (generation->cancelled()) return absl::CancelledError();
  ABSL_RETURN_IF_ERROR(scheduler_.status());
  ABSL_ASSIGN_OR_RETURN(ValidRequest valid,
                        ValidateRequest(std::move(request), limits_, tokenizer_));
  generation->Accept(tokenizer_, valid, ticket);
  return scheduler_.Submit({.prompt = std::move(valid.prompt),
                            .max_new_tokens = valid.max_new_tokens,
                            .score_prompt = valid.score_prompt,
                            .sampling = std::move(valid.sampling),
                            .listener = generation,
                            .ticket = std::move(ticket)});
}

void Engine::Tokenize(std::string text, bool add_special_tokens, TokenizeCallback done) {
  if (const absl::Status checked = CheckTextSize(text); !checked.ok()) {
    std::move(done)(checked);
  } else if (text.size() <= kShortPrompt) {
    std::move(done)(TokenizeNow(text, add_special_tokens));
  } else if (Ticket ticket = tokenize_gate_.TryEnter()) {
    workers_.Add([this, text = std::move(text), add_special_tokens, done = std::move(done),
                  ticket = std::move(ticket)]() mutable {
      std::move(done)(TokenizeNow(text, add_special_tokens));
    });
  } else {
    std::move(done)(absl::ResourceExhaustedError(absl::StrFormat(
        "Model is overloaded: %d long texts are waiting to be tokenized", kMaxLongTokenizeCalls)));
  }
}

absl::StatusOr<std::vector<TextToken>> Engine::TokenizeNow(const std::string& text,
                                                           bool add_special_tokens) const {
  ABSL_RETURN_IF_ERROR(scheduler_.status());  // A backlog must not hold up the exit.
  const absl::StatusOr<Encoding> encoding =
      tokenizer_.Encode(text, {.add_special_tokens = add_special_tokens});
  if (!encoding.ok()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("`inputs` cannot be tokenized: %s", encoding.status().message()));
  }
  if (encoding->ids.size() > kMaxTokenizeTokens) {
    return absl::InvalidArgumentError(
        absl::StrFormat("`inputs` may have at most %d tokens, but has %d", kMaxTokenizeTokens,
                        encoding->ids.size()));
  }
  return DescribeTokens(tokenizer_, encoding->ids);
}

}  // namespace nybble
