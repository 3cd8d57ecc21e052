#include "router/http/generate_call.h"

#include <atomic>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "router/api/errors.h"

namespace nybble {
namespace {

// What a stream that has fallen behind writes in one go.
constexpr size_t kBatchBytes = size_t{32} << 10;

// The connection owns it until the response is complete. The Generation, which may wake it at any
// time, has only a weak pointer.
class Call : public std::enable_shared_from_this<Call> {
 public:
  Call(GenerateCall call, Engine& engine, std::shared_ptr<Exchange> exchange)
      : call_(std::move(call)), engine_(engine), exchange_(std::move(exchange)) {}

  void Start(const absl::Status& read_error, RequestContext context) {
    generation_ = std::make_shared<Generation>(
        engine_.audience(), std::move(context),
        call_.stream ? Delivery::kEachToken : Delivery::kAtEnd, [weak = weak_from_this()] {
          if (const std::shared_ptr<Call> self = weak.lock()) self->OnReady();
        });
    exchange_->OnLeave([self = shared_from_this()] {
      self->generation_->Cancel(absl::CancelledError("The client has left"));
    });
    if (read_error.ok()) {
      engine_.GenerateAll(std::move(call_.requests), generation_);
    } else {
      generation_->Refuse(WithCause(Cause::kUnreadable, read_error));
    }
  }

 private:
  enum class Progress { kAppended, kNoneReady, kEnded };

  // How far a worker is with a large event.
  enum class Aside { kNone, kWriting, kWritten };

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
          *bytes, [this] { RespondWhole(); },
          [this](const absl::Status& error) { RespondWithError(error); });
    } else {
      RespondWithError(bytes.status());
    }
  }

  // The job keeps this object alive for both callbacks.
  void WriteOnWorker(size_t bytes, Exchange::Task write, auto on_failure) {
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
    absl::StatusOr<std::vector<ChoiceEvents>> choices = generation_->TakeAnswer();
    if (!choices.ok()) {
      RespondWithError(choices.status());
      return;
    }
    exchange_->Respond(call_.format->Whole(*std::move(choices), generation_->timings()));
    generation_->Release();
  }

  void WriteAside(size_t bytes) {
    aside_ = Aside::kWriting;
    const auto finish = [this](bool more) {
      more_follows_aside_ = more;
      aside_ = Aside::kWritten;
      exchange_->Wake();
    };
    WriteOnWorker(
        bytes, [this, finish] { finish(AppendNext(aside_events_) != Progress::kEnded); },
        [this, finish](const absl::Status& /*error*/) {
          aside_events_.clear();
          finish(true);  // The next event is the error.
        });
  }

  bool AppendEvents(std::string& events) {
    if (aside_ == Aside::kWriting) return true;
    if (aside_.exchange(Aside::kNone) == Aside::kWritten) {
      events = std::exchange(aside_events_, {});
      if (!more_follows_aside_) return false;
    }
    Progress progress = Progress::kAppended;
    while (progress == Progress::kAppended && events.size() < kBatchBytes) {
      if (const std::optional<size_t> bytes = generation_->LargeEventAhead()) {
        WriteAside(*bytes);
        break;
      }
      progress = AppendNext(events);
    }
    return progress != Progress::kEnded;
  }

  Progress AppendNext(std::string& events) {
    absl::StatusOr<std::optional<TokenEvent>> next = generation_->Next();
    if (!next.ok()) {
      absl::StrAppend(&events, "data: ", ErrorResponse(call_.dialect, next.status()).body, "\n\n");
      return Progress::kEnded;
    }
    if (!next->has_value()) return Progress::kNoneReady;
    const bool is_last = (*next)->ends_request;
    call_.format->AppendEvents(**std::move(next), events);
    return is_last ? Progress::kEnded : Progress::kAppended;
  }

  GenerateCall call_;
  Engine& engine_;
  std::shared_ptr<Exchange> exchange_;
  std::shared_ptr<Generation> generation_;
  std::atomic<bool> answered_ = false;

  std::atomic<Aside> aside_ = Aside::kNone;
  std::string aside_events_;  // While kWriting, these two and the format belong to the worker.
  bool more_follows_aside_ = true;
};

}  // namespace

void StartCall(GenerateCall call, const absl::Status& read_error, RequestContext context,
               Engine& engine, const std::shared_ptr<Exchange>& exchange) {
  std::make_shared<Call>(std::move(call), engine, exchange)->Start(read_error, std::move(context));
}

}  // namespace nybble
