#include "router/api/engine.h"

#include <cstdint>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "router/api/errors.h"

namespace nybble {
namespace {

// A prompt up to this many bytes or ids takes well under a millisecond, so it stays on the caller's
// thread and never waits behind a long one.
constexpr size_t kShortPrompt = 2048;

}  // namespace

Engine::Engine(const Tokenizer& tokenizer, Scheduler& scheduler, Audience& audience,
               RequestLimits limits, ChatTemplate chat_template)
    : tokenizer_(tokenizer),
      scheduler_(scheduler),
      audience_(audience),
      limits_(std::move(limits)),
      chat_template_(std::move(chat_template)),
      workers_(kEngineWorkerThreads) {}

void Engine::Generate(RawRequest request, const std::shared_ptr<Generation>& generation) {
  std::vector<RawRequest> requests;
  requests.push_back(std::move(request));
  GenerateAll(std::move(requests), generation);
}

void Engine::GenerateAll(std::vector<RawRequest> requests,
                         const std::shared_ptr<Generation>& generation) {
  absl::StatusOr<Ticket> ticket = Admit(requests);
  if (!ticket.ok()) {
    generation->Refuse(ticket.status());
    return;
  }
  size_t size = 0;
  for (const RawRequest& request : requests) {
    size += ValidationWork(request);
  }
  auto job = [this, requests = std::move(requests), generation,
              ticket = *std::move(ticket)]() mutable {
    const absl::Status submitted = Submit(std::move(requests), *generation, std::move(ticket));
    if (!submitted.ok()) generation->Refuse(submitted);
  };
  if (size <= kShortPrompt) {
    job();
  } else {
    workers_.Add(std::move(job));
  }
}

absl::StatusOr<Ticket> Engine::Admit(const std::vector<RawRequest>& requests) {
  int64_t sequences = 0;
  for (const RawRequest& request : requests) {
    ABSL_RETURN_IF_ERROR(PrecheckRequest(request, limits_, tokenizer_));
    sequences += request.parameters.choices;
  }
  if (sequences > scheduler_.places()) {
    const FieldNames& names = requests.front().names;
    return InvalidField(requests.front().parameters.choices > 1 ? names.choices : names.inputs,
                        "asks for ", sequences, " sequences in all, but the server takes ",
                        scheduler_.places(), " at once (--max-concurrent-requests)");
  }
  return scheduler_.Reserve(static_cast<int>(sequences));
}

absl::Status Engine::Submit(std::vector<RawRequest> requests, Generation& generation,
                            Ticket ticket) {
  std::vector<SequenceRequest> sequences;
  for (RawRequest& request : requests) {
    if (generation.cancelled()) return absl::CancelledError();
    ABSL_RETURN_IF_ERROR(scheduler_.status());
    const int choices = request.parameters.choices;
    const bool seed_was_given = request.parameters.seed.has_value();
    ABSL_ASSIGN_OR_RETURN(ValidRequest valid,
                          ValidateRequest(std::move(request), limits_, tokenizer_, chat_template_));
    for (int choice = 0; choice < choices; ++choice) {
      if (choice > 0) AdvanceChoice(seed_was_given, valid.sampling);
      sequences.push_back({.prompt = valid.prompt,
                           .max_new_tokens = valid.max_new_tokens,
                           .score_prompt = valid.score_prompt,
                           .sampling = valid.sampling,
                           .listener = generation.AddChoice(tokenizer_, valid),
                           .ticket = ticket,
                           .cache_salt = valid.cache_salt});
    }
  }
  generation.Accept(std::move(ticket));
  for (SequenceRequest& sequence : sequences) {
    ABSL_RETURN_IF_ERROR(scheduler_.Submit(std::move(sequence)));
  }
  return absl::OkStatus();
}

void Engine::Tokenize(TokenizeRequest request, TokenizeCallback done) {
  if (PromptSize(request.prompt) <= kShortPrompt) {
    std::move(done)(TokenizeNow(std::move(request)));
  } else if (Ticket ticket = tokenize_gate_.TryEnter()) {
    workers_.Add([this, request = std::move(request), done = std::move(done),
                  ticket = std::move(ticket)]() mutable {
      std::move(done)(TokenizeNow(std::move(request)));
    });
  } else {
    std::move(done)(absl::ResourceExhaustedError(absl::StrFormat(
        "Model is overloaded: %d long texts are waiting to be tokenized", kMaxLongTokenizeCalls)));
  }
}

absl::StatusOr<Tokenized> Engine::TokenizeNow(TokenizeRequest request) const {
  ABSL_RETURN_IF_ERROR(scheduler_.status());  // A backlog must not hold up the exit.
  return TokenizePrompt(std::move(request), limits_, tokenizer_, chat_template_);
}

}  // namespace nybble
