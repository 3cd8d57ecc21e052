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
  Call(GenerateCall call, std::shared_ptr<Exchange> exchange)
      : call_(std::move(call)), exchange_(std::move(exchange)) {}

  void Start(const absl::Status& read_error, RequestContext context, Engine& engine) {
    generation_ = std::make_shared<Generation>(
        engine.audience(), std::move(context),
        call_.stream ? Delivery::kEachToken : Delivery::kAtEnd, [weak = weak_from_this()] {
          if (const std::shared_ptr<Call> self = weak.lock()) self->OnReady();
        });
    exchange_->OnLeave([self = shared_from_this()] {
      self->generation_->Cancel(absl::CancelledError("The client has left"));
    });
    if (read_error.ok()) {
      engine.GenerateAll(std::move(call_.requests), generation_);
    } else {
      generation_->Refuse(WithCause(Cause::kUnreadable, read_error));
    }
  }

 private:
  void OnReady() {
    if (answered_.exchange(true)) {
      exchange_->Wake();
    } else if (!generation_->accepted()) {
      exchange_->Respond(Whole());
    } else if (call_.stream) {
      exchange_->RespondWithEvents(
          call_.format->StreamHeaders(),
          [self = shared_from_this()](std::string& events) { return self->AppendEvents(events); });
    } else {
      exchange_->Offload([self = shared_from_this()] { self->exchange_->Respond(self->Whole()); });
    }
  }

  // Once the generation has ended.
  HttpResponse Whole() {
    std::vector<ChoiceEvents> choices;
    absl::StatusOr<std::optional<TokenEvent>> next = generation_->Next();
    for (; next.ok() && next->has_value(); next = generation_->Next()) {
      const size_t choice = (*next)->choice;
      if (choice >= choices.size()) choices.resize(choice + 1);
      choices[choice].push_back(**std::move(next));
    }
    if (!next.ok()) return ErrorResponse(call_.dialect, next.status());
    return call_.format->Whole(std::move(choices), generation_->timings());
  }

  bool AppendEvents(std::string& events) {
    while (events.size() < kBatchBytes) {
      absl::StatusOr<std::optional<TokenEvent>> next = generation_->Next();
      if (!next.ok()) {
        absl::StrAppend(&events, "data: ", ErrorResponse(call_.dialect, next.status()).body,
                        "\n\n");
        return false;
      }
      if (!next->has_value()) break;
      const bool is_last = (*next)->ends_request;
      call_.format->AppendEvents(**std::move(next), events);
      if (is_last) return false;
    }
    return true;
  }

  GenerateCall call_;
  std::shared_ptr<Exchange> exchange_;
  std::shared_ptr<Generation> generation_;
  std::atomic<bool> answered_ = false;
};

}  // namespace

void StartCall(GenerateCall call, const absl::Status& read_error, RequestContext context,
               Engine& engine, const std::shared_ptr<Exchange>& exchange) {
  std::make_shared<Call>(std::move(call), exchange)->Start(read_error, std::move(context), engine);
}

}  // namespace nybble
