#include "router/api/http/generate_call.h"

#include <atomic>
#include <cstdint>
#include <optional>
#include <random>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "router/engine/errors.h"
#include "router/engine/request_size.h"

namespace nybble::http_api {
namespace {

// What a stream that has fallen behind writes in one go.
constexpr size_t kBatchBytes = size_t{32} << 10;

// The most of its prompts' text that the answer repeats, as an echo or as TGI's full text.
size_t RepeatedBytes(const GenerateCall& call) {
  size_t bytes = 0;
  for (const engine::RawRequest& request : call.requests) {
    if (call.repeats_prompt || request.parameters.echo) {
      bytes += request.parameters.choices * engine::BytesOf(request.prompt);
    }
  }
  return bytes;
}

// One HTTP request's generation. The connection owns it until the response is complete. The
// Generation, which may wake it at any time, has only a weak pointer.
class Call : public std::enable_shared_from_this<Call> {
 public:
  Call(GenerateCall call, engine::Engine& engine, std::shared_ptr<net::Exchange> exchange)
      : call_(std::move(call)), engine_(engine), exchange_(std::move(exchange)) {}

  void Start(const absl::Status& read_error, engine::RequestContext context) {
    generation_ = std::make_shared<engine::Generation>(
        engine_.accounting(), std::move(context),
        call_.stream ? engine::Delivery::kEachToken : engine::Delivery::kAtEnd,
        [weak = weak_from_this()] {
          if (const std::shared_ptr<Call> self = weak.lock()) self->OnReady();
        });
    exchange_->OnLeave([self = shared_from_this()] {
      self->generation_->Cancel(absl::CancelledError("The client has left"));
    });
    if (read_error.ok()) {
      repeated_bytes_ = RepeatedBytes(call_);
      engine_.GenerateAll(std::move(call_.requests), generation_);
    } else if (engine::CauseOf(read_error) == engine::Cause::kUnknownModel) {
      generation_->Refuse(read_error);
    } else {
      generation_->Refuse(engine::WithCause(engine::Cause::kUnreadable, read_error));
    }
  }

 private:
  enum class Progress { kAppended, kNoneReady, kEnded };

  // An event that describes a long prompt would hold up the server's thread, so a worker writes it
  // and the stream waits. This says how far the worker is.
  enum class LargeEvent { kNone, kWriting, kWritten };

  void OnReady() {
    if (answered_.exchange(true)) {
      if (call_.stream) exchange_->Wake();
    } else if (!generation_->accepted()) {
      RespondWithError(generation_->AnswerBytes().status());
    } else if (call_.stream) {
      exchange_->RespondWithEvents(
          call_.format->StreamHeaders(),
          [self = shared_from_this()](std::string& events) { return self->AppendEvents(events); });
    } else if (const absl::StatusOr<size_t> bytes = generation_->AnswerBytes(); bytes.ok()) {
      WriteOnWorker(
          *bytes + repeated_bytes_, [this] { RespondWhole(); },
          [this](const absl::Status& error) { RespondWithError(error); });
    } else {
      RespondWithError(bytes.status());
    }
  }

  // The job keeps this object alive for both callbacks.
  void WriteOnWorker(size_t bytes, net::Exchange::Task write, auto on_failure) {
    engine_.WriteAnswer(
        bytes, [exchange = exchange_] { return exchange->has_left(); }, std::move(write),
        [self = shared_from_this(), on_failure](const absl::Status& error) {
          self->generation_->Drop(error);
          on_failure(error);
        });
  }

  void RespondWithError(const absl::Status& error) {
    exchange_->Respond(ErrorResponse(call_.dialect, error));
  }

  void RespondWhole() {
    absl::StatusOr<std::vector<engine::ChoiceEvents>> choices = generation_->TakeAnswer();
    if (!choices.ok()) {
      RespondWithError(choices.status());
      return;
    }
    exchange_->Respond(call_.format->Whole(*std::move(choices), generation_->timings()));
    generation_->Release();
  }

  void WriteLargeEvent(size_t bytes) {
    large_event_ = LargeEvent::kWriting;
    WriteOnWorker(
        bytes,
        [this] {
          const bool more = AppendNext(large_event_text_) != Progress::kEnded;
          CountLargeEvent();
          FinishLargeEvent(more);
        },
        [this](const absl::Status& /*error*/) { DiscardLargeEvent(); });
  }

  // The connection takes the event, and counts it, only once its client has taken the earlier ones.
  void CountLargeEvent() {
    large_event_entry_ =
        engine_.accounting().responses.Enter(0, [weak = weak_from_this()](const absl::Status& why) {
          const std::shared_ptr<Call> self = weak.lock();
          if (self == nullptr) return;
          self->generation_->Drop(why);
          LargeEvent state = LargeEvent::kWritten;
          if (self->large_event_.compare_exchange_strong(state, LargeEvent::kWriting))
            self->DiscardLargeEvent();
        });
    large_event_entry_->Update(large_event_text_.size(), engine::Backlog::Clock::now());
  }

  std::string TakeLargeEvent() {
    large_event_entry_ = nullptr;
    return std::exchange(large_event_text_, {});
  }

  void DiscardLargeEvent() {
    TakeLargeEvent();
    FinishLargeEvent(/*more=*/true);  // The next event is the error.
  }

  void FinishLargeEvent(bool more) {
    more_follows_large_event_ = more;
    large_event_ = LargeEvent::kWritten;
    exchange_->Wake();
  }

  bool AppendEvents(std::string& events) {
    if (LargeEvent state = LargeEvent::kWritten;
        large_event_.compare_exchange_strong(state, LargeEvent::kNone)) {
      events = TakeLargeEvent();
      if (!more_follows_large_event_) return false;
    } else if (state == LargeEvent::kWriting) {
      return true;
    }
    Progress progress = Progress::kAppended;
    while (progress == Progress::kAppended && events.size() < kBatchBytes) {
      if (const std::optional<size_t> bytes = generation_->LargeEventAhead()) {
        WriteLargeEvent(*bytes);
        break;
      }
      progress = AppendNext(events);
    }
    return progress != Progress::kEnded;
  }

  Progress AppendNext(std::string& events) {
    absl::StatusOr<std::optional<engine::TokenEvent>> next = generation_->Next();
    if (!next.ok()) {
      call_.format->AppendError(call_.dialect, next.status(), events);
      return Progress::kEnded;
    }
    if (!next->has_value()) return Progress::kNoneReady;
    const bool is_last = (*next)->ends_request;
    call_.format->AppendEvents(**std::move(next), events);
    return is_last ? Progress::kEnded : Progress::kAppended;
  }

  GenerateCall call_;
  engine::Engine& engine_;
  std::shared_ptr<net::Exchange> exchange_;
  std::shared_ptr<engine::Generation> generation_;
  size_t repeated_bytes_ = 0;
  std::atomic<bool> answered_ = false;

  std::atomic<LargeEvent> large_event_ = LargeEvent::kNone;
  // While kWriting, these three and the format belong to one thread.
  std::string large_event_text_;
  std::unique_ptr<engine::Backlog::Entry> large_event_entry_;
  bool more_follows_large_event_ = true;
};

}  // namespace

void AnswerFormat::AppendError(Dialect dialect, const absl::Status& error, std::string& events) {
  absl::StrAppend(&events, "data: ", ErrorResponse(dialect, error).body, "\n\n");
}

std::string RandomId(std::string_view prefix) {
  thread_local std::mt19937_64 random{uint64_t{std::random_device()()} << 32 |
                                      std::random_device()()};
  return absl::StrFormat("%s%016x%016x", prefix, random(), random());
}

void StartCall(GenerateCall call, const absl::Status& read_error, engine::RequestContext context,
               engine::Engine& engine, const std::shared_ptr<net::Exchange>& exchange) {
  std::make_shared<Call>(std::move(call), engine, exchange)->Start(read_error, std::move(context));
}

}  // namespace nybble::http_api
