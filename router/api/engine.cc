#include "router/api/engine.h"

#include <cstdint>
#include <utility>
#include <variant>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "router/api/errors.h"
#include "router/api/output_decoder.h"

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
    size += PromptSize(request.prompt) * request.parameters.choices;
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
    ABSL_ASSIGN_OR_RETURN(ValidRequest valid, Validate(std::move(request)));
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

absl::StatusOr<ValidRequest> Engine::Validate(RawRequest request) const {
  if (Chat* chat = std::get_if<Chat>(&request.prompt)) {
    ABSL_ASSIGN_OR_RETURN(request.prompt, Render(std::move(*chat)));
    request.names.inputs = "messages";
    request.add_special_tokens = false;  // The template spells them out.
  }
  return ValidateRequest(std::move(request), limits_, tokenizer_);
}

absl::StatusOr<std::string> Engine::Render(Chat chat) const {
  absl::StatusOr<std::string> text = chat_template_.Render(std::move(chat));
  if (text.ok()) return text;
  return WithCause(Cause::kChatTemplate, absl::InvalidArgumentError(text.status().message()));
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
  const bool is_chat = std::holds_alternative<Chat>(request.prompt);
  const std::string_view field = is_chat ? "messages" : "inputs";
  if (is_chat) {
    ABSL_RETURN_IF_ERROR(CheckChat(std::get<Chat>(request.prompt)));
    ABSL_ASSIGN_OR_RETURN(request.prompt, Render(std::get<Chat>(std::move(request.prompt))));
  }
  auto& text = std::get<std::string>(request.prompt);
  ABSL_RETURN_IF_ERROR(CheckTextSize(field, text));
  absl::StatusOr<Encoding> encoding =
      tokenizer_.Encode(text, {.add_special_tokens = request.add_special_tokens.value_or(!is_chat),
                               .with_spans = request.with_spans});
  if (!encoding.ok()) {
    return InvalidField(field, "cannot be tokenized: ", encoding.status().message());
  }
  if (encoding->ids.size() > kMaxTokenizeTokens) {
    return InvalidField(field, "may have at most ", kMaxTokenizeTokens, " tokens, but has ",
                        encoding->ids.size());
  }
  return Tokenized{.text = std::move(text),
                   .tokens = DescribeTokens(tokenizer_, encoding->ids),
                   .spans = std::move(encoding->spans)};
}

}  // namespace nybble
