#include "router/api/generation.h"

#include <utility>

#include "absl/log/log.h"
#include "absl/strings/str_format.h"
#include "router/api/errors.h"
#include "router/api/output_decoder.h"

namespace nybble {
namespace {

uint64_t NextRequestId() {
  static std::atomic<uint64_t> last_id = 0;
  return ++last_id;
}

double Milliseconds(std::chrono::duration<double, std::milli> duration) { return duration.count(); }

}  // namespace

// One sequence of the request. It belongs to the scheduler's thread.
class Generation::Choice final : public SequenceListener {
 public:
  Choice(std::shared_ptr<Generation> generation, int index, OutputDecoder decoder)
      : generation_(std::move(generation)), index_(index), decoder_(std::move(decoder)) {}

  bool cancelled() const override { return generation_->cancelled(); }
  void OnStart() override { generation_->Start(); }
  void OnCachedTokens(int count) override { decoder_.AddCachedTokens(count); }
  void OnPromptToken(ScoredToken token) override { decoder_.PushPromptToken(std::move(token)); }
  void OnError(absl::Status error) override { generation_->Fail(std::move(error)); }
  void Flush() override { generation_->Flush(); }

  bool OnToken(ScoredToken token) override {
    TokenEvent event = decoder_.Push(std::move(token));
    event.choice = index_;
    return generation_->Push(std::move(event));
  }

 private:
  std::shared_ptr<Generation> generation_;
  int index_;
  OutputDecoder decoder_;
};

Generation::Generation(Delivery delivery, std::function<void()> on_ready)
    : id_(NextRequestId()), delivery_(delivery), on_ready_(std::move(on_ready)) {}

absl::StatusOr<std::optional<TokenEvent>> Generation::Next() {
  const std::scoped_lock lock(mutex_);
  std::optional<TokenEvent> event;
  if (!events_.empty()) {
    event = std::move(events_.front());
    events_.pop_front();
  }
  if (events_.empty() && ended()) ticket_ = nullptr;
  if (!event && !error_.ok()) return error_;
  return event;
}

void Generation::Cancel(absl::Status reason) {
  {
    const std::scoped_lock lock(mutex_);
    cancelled_ = true;
    error_.Update(std::move(reason));
    events_.clear();
    ticket_ = nullptr;
  }
  Flush();
}

Timings Generation::timings() {
  const std::scoped_lock lock(mutex_);
  const Clock::time_point started = started_.value_or(queued_);
  return {.validation = queued_ - arrived_,
          .queue = started - queued_,
          .inference = last_token_ - started};
}

std::shared_ptr<SequenceListener> Generation::AddChoice(const Tokenizer& tokenizer,
                                                        const ValidRequest& request) {
  OutputDecoder decoder(tokenizer, request);
  const std::scoped_lock lock(mutex_);
  prompt_tokens_ += std::ssize(request.prompt);
  return std::make_shared<Choice>(shared_from_this(), choices_++, std::move(decoder));
}

void Generation::Accept(Ticket ticket) {
  {
    const std::scoped_lock lock(mutex_);
    queued_ = Clock::now();
    if (!ended()) ticket_ = std::move(ticket);
    accepted_ = true;
  }
  Flush();
}

void Generation::Refuse(absl::Status error) {
  Fail(std::move(error));
  Flush();
}

void Generation::Start() {
  const std::scoped_lock lock(mutex_);
  if (!started_) started_ = Clock::now();
}

bool Generation::Push(TokenEvent event) {
  const std::scoped_lock lock(mutex_);
  if (ended()) return false;
  last_token_ = Clock::now();
  if (++generated_tokens_ == 1) first_token_ = last_token_;
  event.ends_request = event.summary && ++finished_choices_ == choices_;
  if (event.ends_request) finish_reason_ = event.summary->finish_reason;
  return events_.emplace_back(std::move(event)).summary == nullptr;
}

void Generation::Fail(absl::Status error) {
  const std::scoped_lock lock(mutex_);
  cancelled_ = true;
  error_.Update(std::move(error));
}

void Generation::Flush() {
  std::string line;
  {
    const std::scoped_lock lock(mutex_);
    if (delivery_ == Delivery::kAtEnd && !ended()) return;
    if (ended() && !std::exchange(logged_, true)) line = LogLine();
  }
  LOG_IF(INFO, !line.empty()) << line;
  on_ready_();
}

std::string Generation::LogLine() const {
  const Clock::time_point now = Clock::now();
  std::string line = absl::StrFormat(
      "Request %d: outcome=%s prompt_tokens=%d generated_tokens=%d queue_time=%.1fms", id_,
      finish_reason_ ? std::string(FinishReasonName(*finish_reason_))
                     : absl::StatusCodeToString(error_.code()),
      prompt_tokens_, generated_tokens_, Milliseconds(started_.value_or(now) - arrived_));
  if (generated_tokens_ > 0) {
    absl::StrAppendFormat(&line, " time_to_first_token=%.1fms",
                          Milliseconds(first_token_ - arrived_));
  }
  if (choices_ > 1) {
    absl::StrAppendFormat(&line, " choices=%d", choices_);
  } else if (generated_tokens_ > 1) {
    absl::StrAppendFormat(
        &line, " time_per_token=%.2fms",
        Milliseconds(last_token_ - first_token_) / static_cast<double>(generated_tokens_ - 1));
  }
  absl::StrAppendFormat(&line, " total_time=%.1fms", Milliseconds(now - arrived_));
  if (finish_reason_) return line;
  const bool quotes_text = CauseOf(error_) == Cause::kChatTemplate;
  absl::StrAppendFormat(&line, " (%s)", quotes_text ? "chat template error" : error_.message());
  return line;
}

}  // namespace nybble
