#include "router/engine/engine.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/status/status_macros.h"
#include "router/engine/embedding_inputs.h"
#include "router/engine/embedding_job.h"
#include "router/engine/errors.h"
#include "router/engine/field_checks.h"
#include "router/engine/request_size.h"
#include "router/text/tokenizer/detokenizer.h"

namespace nybble::engine {
namespace {

// A prompt up to this many bytes or ids takes well under a millisecond, so it stays on the caller's
// thread and never waits behind a long one.
constexpr size_t kShortPrompt = 2048;
constexpr size_t kHugeText = size_t{4} << 20;
constexpr size_t kSmallRequestBytes = size_t{16} << 10;  // Parsed in about 0.1 ms.

// Up to these sizes, a request's sequences and its response go ahead without Backlog::MakeRoom.
constexpr size_t kSmallSequencesBytes = size_t{1} << 20;
constexpr size_t kSmallResponseBytes = size_t{64} << 10;

constexpr size_t kWrittenBytesPerWork = 10;  // Writing is that much faster than tokenizing.
constexpr size_t kBytesOfTokenizedToken = 50;

// A finished answer that waits for room no longer counts towards --max-concurrent-requests, so only
// this time limit keeps such answers from piling up.
constexpr auto kMaxWaitForRoom = 6 * kStallTime;

constexpr size_t kBytesOfWrittenNumber = 13;  // Of an embedding, in JSON.
constexpr size_t kWorkOfEmbeddingInput = 64;  // Of checking even the shortest.

// Applications send hundreds of texts in each of several requests. So such a request takes a single
// place, and runs this many of its texts at once.
constexpr size_t kRunningEmbeddingInputs = 64;

// Tickets that the scheduler takes for separate places, and that together hold `place`.
std::vector<scheduler::Ticket> SharesOf(const scheduler::Ticket& place, size_t count) {
  std::vector<scheduler::Ticket> shares(count);
  for (scheduler::Ticket& share : shares) share = std::make_shared<scheduler::Ticket>(place);
  return shares;
}

absl::StatusOr<std::string> TextOfTokens(const std::vector<TokenId>& ids, bool skip_special_tokens,
                                         const text::Tokenizer& tokenizer, int vocab_size) {
  ABSL_RETURN_IF_ERROR(CheckCount("tokens", ids.size(), kMaxTokenizeTokens));
  ABSL_RETURN_IF_ERROR(CheckTokenIds("tokens", ids, std::max(vocab_size, tokenizer.vocab_size())));
  size_t bytes = 0;
  for (const TokenId id : ids) bytes += tokenizer.TokenBytes(id).size();
  if (bytes > kMaxInputBytes) {
    return InvalidField("tokens", "may stand for at most ", kMaxInputBytes >> 20, " MiB of text");
  }
  return text::DecodeText(tokenizer, ids, skip_special_tokens);
}

// Where a prompt's first reasoning opens, or 0. Many templates drop all reasoning once the user has
// answered, and the conversation then goes on from there.
int ReasoningStart(std::span<const TokenId> prompt, const parsers::ReasoningFormat* reasoning,
                   const text::Tokenizer& tokenizer) {
  if (reasoning == nullptr) return 0;
  const auto found = std::ranges::find_if(
      prompt, [&](TokenId id) { return tokenizer.TokenBytes(id) == reasoning->begin; });
  return found == prompt.end() ? 0 : static_cast<int>(found - prompt.begin());
}

}  // namespace

double MemoryScale(int places) {
  return std::max(1.0, 1.0 * places / scheduler::SchedulerOptions().max_concurrent_requests);
}

// The validated prompts of one request, and what they come to.
struct Engine::Batch {
  struct Member {
    ValidRequest request;
    int choices = 1;
    bool seed_was_given = false;
  };

  // All prompts of a request have the same.
  const std::optional<grammar::Grammar>& grammar() const { return members.front().request.grammar; }

  std::vector<Member> members;
  size_t prompt_bytes = 0;
  size_t sequence_bytes = 0;
};

Engine::Engine(const text::Tokenizer& tokenizer, scheduler::Scheduler& scheduler,
               Accounting& accounting, RequestLimits limits, chat::ChatTemplate chat_template)
    : tokenizer_(tokenizer),
      scheduler_(scheduler),
      accounting_(accounting),
      limits_(std::move(limits)),
      chat_template_(std::move(chat_template)),
      guide_vocabulary_(tokenizer, limits_.vocab_size),
      compiler_(tokenizer, limits_.vocab_size, {}),
      compiles_(kMaxCompilesAtOnce,
                static_cast<size_t>(kMaxWaitingBytes * MemoryScale(scheduler.places()))),
      workers_(kEngineWorkerThreads,
               static_cast<size_t>(kMaxWaitingBytes * MemoryScale(scheduler.places()))) {
  accounting.unread.MultiplyLimit(MemoryScale(scheduler.places()));
}

void Engine::Generate(RawRequest request, const std::shared_ptr<Generation>& generation) {
  std::vector<RawRequest> requests;
  requests.push_back(std::move(request));
  GenerateAll(std::move(requests), generation);
}

void Engine::GenerateAll(std::vector<RawRequest> requests,
                         const std::shared_ptr<Generation>& generation) {
  absl::StatusOr<std::vector<scheduler::Ticket>> places = Admit(requests);
  if (!places.ok()) {
    generation->Refuse(places.status());
    return;
  }
  WorkQueue::Job job{.bytes = kCallBytes,
                     .abandoned = [generation] { return generation->cancelled(); },
                     .fail = [generation](const absl::Status& why) { generation->Refuse(why); }};
  for (const RawRequest& request : requests) {
    job.work += ValidationWork(request);
    job.bytes += BytesOf(request);
  }
  job.run = [this, requests = std::move(requests), generation,
             places = *std::move(places)]() mutable {
    const absl::Status submitted = Prepare(std::move(requests), generation, std::move(places));
    if (!submitted.ok()) generation->Refuse(submitted);
  };
  const bool is_short = job.work <= kShortPrompt;
  is_short ? WorkQueue::RunNow(std::move(job)) : workers_.Add(std::move(job));
}

absl::StatusOr<std::vector<scheduler::Ticket>> Engine::Admit(
    const std::vector<RawRequest>& requests) {
  if (limits_.pooling) {
    return absl::InvalidArgumentError(
        "This model makes embeddings, and no text; use /v1/embeddings, or Embed over gRPC");
  }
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

absl::StatusOr<Engine::Batch> Engine::Validate(std::vector<RawRequest> requests,
                                               const Generation& generation) {
  Batch batch;
  int64_t prompt_tokens = 0;
  size_t prompt_bytes = 0;
  int64_t items = 0;
  for (RawRequest& request : requests) {
    if (generation.cancelled()) return absl::CancelledError();
    ABSL_RETURN_IF_ERROR(scheduler_.status());
    const RawParameters& raw = request.parameters;
    const FieldNames names = request.names;
    const int64_t choices = raw.choices;
    // An answer of open length is usually short. The Generation ends it if it does grow too large.
    const bool has_length = raw.max_new_tokens || raw.ignore_eos;
    Batch::Member member{.choices = raw.choices, .seed_was_given = raw.seed.has_value()};
    batch.prompt_bytes += BytesOf(request.prompt);
    prompt_bytes += choices * BytesOf(request.prompt);
    ABSL_ASSIGN_OR_RETURN(member.request,
                          ValidateRequest(std::move(request), limits_, tokenizer_, chat_template_,
                                          [&generation] { return generation.cancelled(); }));

    const ValidRequest& valid = member.request;
    prompt_tokens += choices * std::ssize(valid.prompt);
    if (prompt_tokens > kMaxPromptTokensInAll || prompt_bytes > kMaxPromptBytesInAll) {
      return InvalidField(choices > 1 ? names.choices : names.inputs,
                          "asks for sequences whose prompts come to more than the limit of ",
                          kMaxPromptTokensInAll, " tokens or ", kMaxPromptBytesInAll >> 20, " MiB");
    }
    items += choices * ItemsOfPrompt(valid);
    if (generation.delivery() == Delivery::kAtEnd) {
      const int tokens = has_length ? valid.max_new_tokens : valid.sampling.min_new_tokens;
      items += choices * tokens * (1 + valid.sampling.top_n);
    }
    if (items > kMaxAnswerItems) return AnswerTooLarge(items);
    batch.sequence_bytes += choices * BytesOfSequence(valid);
    batch.members.push_back(std::move(member));
  }
  return batch;
}

// Validates the requests, and submits them once their grammar has been compiled.
absl::Status Engine::Prepare(std::vector<RawRequest> requests,
                             const std::shared_ptr<Generation>& generation,
                             std::vector<scheduler::Ticket> places) {
  ABSL_ASSIGN_OR_RETURN(Batch batch, Validate(std::move(requests), *generation));
  if (!batch.grammar() || batch.grammar()->format.empty())
    return Submit(std::move(batch), nullptr, *generation, std::move(places));
  if (const auto cached = compiler_.Find(batch.grammar()->format))
    return Submit(std::move(batch), *cached, *generation, std::move(places));

  WorkQueue::Job job{.bytes = kCallBytes + batch.sequence_bytes +
                              batch.members.size() * batch.grammar()->format.size(),
                     .abandoned = [generation] { return generation->cancelled(); },
                     .fail = [generation](const absl::Status& why) { generation->Refuse(why); }};
  job.run = [this, batch = std::move(batch), generation, places = std::move(places)]() mutable {
    const grammar::Compiler::Result compiled = compiler_.Compile(batch.grammar()->format, [&] {
      return generation->cancelled() || !scheduler_.status().ok();
    });
    absl::Status status = scheduler_.status();
    if (status.ok()) status = Submit(std::move(batch), compiled, *generation, std::move(places));
    if (!status.ok()) generation->Refuse(status);
  };
  compiles_.Add(std::move(job));
  return absl::OkStatus();
}

// `compiled` holds null if there is nothing to compile.
absl::Status Engine::Submit(Batch batch, const grammar::Compiler::Result& compiled,
                            Generation& generation, std::vector<scheduler::Ticket> places) {
  if (absl::IsInvalidArgument(compiled.status())) {
    return WithCause(Cause::kUnreadable,
                     InvalidField(batch.grammar()->field, compiled.status().message()));
  }
  ABSL_RETURN_IF_ERROR(compiled.status());
  const size_t bytes = batch.prompt_bytes + batch.sequence_bytes;
  const size_t for_output = accounting_.unread.max_bytes() / 8;  // MakeRoom doubles it.
  if (bytes > kSmallSequencesBytes && !accounting_.unread.MakeRoom(bytes + for_output)) {
    return absl::ResourceExhaustedError("Model is overloaded: too many large requests are open");
  }
  std::vector<scheduler::SequenceRequest> sequences;
  for (auto& [valid, choices, seed_was_given] : batch.members) {
    for (int choice = 0; choice < choices; ++choice) {
      if (choice > 0) AdvanceChoice(seed_was_given, valid.sampling);
      sequences.push_back(
          {.prompt = valid.prompt,
           .max_new_tokens = valid.max_new_tokens,
           .score_prompt = valid.score_prompt,
           .sampling = valid.sampling,
           .listener = generation.AddChoice(tokenizer_, valid),
           .cache_salt = valid.cache_salt,
           .adapter = valid.adapter,
           .revisable_from = ReasoningStart(
               valid.prompt, chat_template_.model_format().format.reasoning, tokenizer_)});
      if (!valid.grammar) continue;
      sequences.back().guide = std::make_shared<OutputGuide>(
          *valid.grammar, compiled->get(), valid.sampling.stop_token_ids, guide_vocabulary_);
    }
  }
  generation.Accept(batch.prompt_bytes);
  return scheduler_.Submit(std::move(sequences), std::move(places));
}

void Engine::Tokenize(TokenizeRequest request, std::function<bool()> abandoned,
                      TokenizeCallback done) {
  const size_t size = PromptSize(request.prompt);
  WorkQueue::Job job{
      .lane = WorkQueue::Lane::kTokenize,
      .work = size,
      .bytes = kCallBytes + size,
      .abandoned = abandoned,
      .ready = RoomForResponse(std::min(size, kMaxTokenizeTokens) * kBytesOfTokenizedToken),
      .run = [this, request = std::move(request), abandoned = std::move(abandoned),
              done]() mutable { done(TokenizeNow(std::move(request), abandoned)); },
      .fail = std::move(done)};
  size <= kShortPrompt ? WorkQueue::RunNow(std::move(job)) : workers_.Add(std::move(job));
}

void Engine::Detokenize(std::vector<TokenId> ids, bool skip_special_tokens,
                        std::function<bool()> abandoned, DetokenizeCallback done) {
  const size_t count = ids.size();
  WorkQueue::Job job{
      .lane = WorkQueue::Lane::kTokenize,
      .work = count,
      .bytes = kCallBytes + count * sizeof(TokenId),
      .abandoned = std::move(abandoned),
      .ready = RoomForResponse(std::min(count * tokenizer_.max_token_bytes(), kMaxInputBytes)),
      .run =
          [this, ids = std::move(ids), skip_special_tokens, done] {
            done(TextOfTokens(ids, skip_special_tokens, tokenizer_, limits_.vocab_size));
          },
      .fail = std::move(done)};
  count <= kShortPrompt ? WorkQueue::RunNow(std::move(job)) : workers_.Add(std::move(job));
}

void Engine::Embed(EmbedRequest request, RequestContext context, std::function<bool()> abandoned,
                   EmbedCallback done) {
  auto on_end = [this, abandoned, done = std::move(done)](absl::StatusOr<Embeddings> result) {
    if (!result.ok()) {
      done(result.status());
      return;
    }
    const size_t numbers = result->vectors.size() * result->vectors.front().size();
    WriteAnswer(
        numbers * kBytesOfWrittenNumber, abandoned,
        [done, result = std::move(result)]() mutable { done(std::move(result)); }, done);
  };
  const auto embedding =
      std::make_shared<EmbeddingJob>(accounting_, std::move(context), abandoned, std::move(on_end));
  const absl::Status checked = PrecheckEmbedding(request, limits_);
  absl::StatusOr<std::vector<scheduler::Ticket>> places =
      checked.ok() ? scheduler_.Reserve() : checked;
  if (!places.ok()) {
    embedding->Refuse(places.status());
    return;
  }
  const size_t work = InputBytes(request) + request.inputs.size() * kWorkOfEmbeddingInput;
  WorkQueue::Job job{.work = work,
                     .bytes = kCallBytes + work,
                     .abandoned = abandoned,
                     .fail = [embedding](const absl::Status& why) { embedding->Refuse(why); }};
  job.run = [this, request = std::move(request), embedding, place = std::move(places->front()),
             abandoned = std::move(abandoned)]() mutable {
    const absl::Status submitted =
        SubmitEmbedding(std::move(request), *embedding, std::move(place), abandoned);
    if (!submitted.ok()) embedding->Refuse(submitted);
  };
  work <= kShortPrompt ? WorkQueue::RunNow(std::move(job)) : workers_.Add(std::move(job));
}

absl::Status Engine::SubmitEmbedding(EmbedRequest request, EmbeddingJob& job,
                                     scheduler::Ticket place,
                                     const std::function<bool()>& abandoned) {
  ABSL_RETURN_IF_ERROR(scheduler_.status());
  const Pooling pooling = limits_.pooling.value_or(Pooling());
  const int dimensions = request.dimensions.value_or(pooling.dimensions);
  std::string adapter_id = request.adapter_id;
  ABSL_ASSIGN_OR_RETURN(std::vector<scheduler::SequenceRequest> sequences,
                        MakeEmbeddingSequences(std::move(request), limits_, tokenizer_, abandoned));
  size_t bytes = kCallBytes;
  for (const scheduler::SequenceRequest& sequence : sequences) {
    bytes += sizeof(sequence) + sequence.cache_salt.value_or("").size() +
             sequence.prompt.size() * sizeof(TokenId) + dimensions * sizeof(float);
  }
  if (bytes > kSmallSequencesBytes && !accounting_.unread.MakeRoom(bytes)) {
    return absl::ResourceExhaustedError("Model is overloaded: too many large requests are open");
  }
  job.Accept(sequences, Pooler(pooling, dimensions), bytes, std::move(adapter_id));
  std::vector<scheduler::Ticket> shares =
      SharesOf(std::exchange(place, nullptr), std::min(sequences.size(), kRunningEmbeddingInputs));
  return scheduler_.Submit(std::move(sequences), std::move(shares));
}

void Engine::WriteAnswer(size_t bytes, std::function<bool()> abandoned,
                         absl::AnyInvocable<void() &&> write,
                         std::function<void(const absl::Status&)> fail) {
  workers_.Add({.work = bytes / kWrittenBytesPerWork,
                .abandoned = std::move(abandoned),
                .ready = RoomForResponse(bytes),
                .ready_by = WorkQueue::Clock::now() + kMaxWaitForRoom,
                .run = std::move(write),
                .fail = std::move(fail)});
}

void Engine::ReadRequest(WorkQueue::Lane lane, size_t bytes, std::function<bool()> abandoned,
                         absl::AnyInvocable<void() &&> read,
                         std::function<void(const absl::Status&)> fail) {
  WorkQueue::Job job{.lane = lane,
                     .work = bytes,
                     .bytes = kCallBytes + bytes,
                     .abandoned = std::move(abandoned),
                     .run = std::move(read),
                     .fail = std::move(fail)};
  bytes <= kSmallRequestBytes ? WorkQueue::RunNow(std::move(job)) : workers_.Add(std::move(job));
}

std::function<bool()> Engine::RoomForResponse(size_t bytes) {
  if (bytes <= kSmallResponseBytes) return nullptr;
  return [this, bytes] { return accounting_.responses.MakeRoom(bytes); };
}

absl::StatusOr<Tokenized> Engine::TokenizeNow(TokenizeRequest request,
                                              const std::function<bool()>& abandoned) const {
  ABSL_RETURN_IF_ERROR(scheduler_.status());  // A backlog must not hold up the exit.
  // Spans double what tokenizing takes, so a huge text must first show that it is within the limit.
  if (request.with_spans && PromptSize(request.prompt) > kHugeText) {
    TokenizeRequest count = request;
    count.with_spans = false;
    ABSL_RETURN_IF_ERROR(
        TokenizePrompt(std::move(count), limits_, tokenizer_, chat_template_, abandoned).status());
  }
  return TokenizePrompt(std::move(request), limits_, tokenizer_, chat_template_, abandoned);
}

}  // namespace nybble::engine
