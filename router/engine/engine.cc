#include "router/engine/engine.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/status/status_macros.h"
#include "router/engine/errors.h"
#include "router/engine/request_size.h"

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
    const absl::Status submitted = Submit(std::move(requests), *generation, std::move(places));
    if (!submitted.ok()) generation->Refuse(submitted);
  };
  const bool is_short = job.work <= kShortPrompt;
  is_short ? WorkQueue::RunNow(std::move(job)) : workers_.Add(std::move(job));
}

absl::StatusOr<std::vector<scheduler::Ticket>> Engine::Admit(
    const std::vector<RawRequest>& requests) {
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

absl::Status Engine::Submit(std::vector<RawRequest> requests, Generation& generation,
                            std::vector<scheduler::Ticket> places) {
  ABSL_ASSIGN_OR_RETURN(Batch batch, Validate(std::move(requests), generation));
  const size_t bytes = batch.prompt_bytes + batch.sequence_bytes;
  const size_t for_output = accounting_.unread.max_bytes() / 8;  // MakeRoom doubles it.
  if (bytes > kSmallSequencesBytes && !accounting_.unread.MakeRoom(bytes + for_output)) {
    return absl::ResourceExhaustedError("Model is overloaded: too many large requests are open");
  }
  std::vector<scheduler::SequenceRequest> sequences;
  for (auto& [valid, choices, seed_was_given] : batch.members) {
    for (int choice = 0; choice < choices; ++choice) {
      if (choice > 0) AdvanceChoice(seed_was_given, valid.sampling);
      sequences.push_back({.prompt = valid.prompt,
                           .max_new_tokens = valid.max_new_tokens,
                           .score_prompt = valid.score_prompt,
                           .sampling = valid.sampling,
                           .listener = generation.AddChoice(tokenizer_, valid),
                           .cache_salt = valid.cache_salt,
                           .adapter = valid.adapter});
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
