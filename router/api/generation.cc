#include "router/api/generation.h"

#include <utility>

#include "absl/log/log.h"
#include "absl/strings/str_format.h"

namespace nybble {
namespace {

uint64_t NextRequestId() {
  static std::atomic<uint64_t> last_id = 0;
  return ++last_id;
}

double Milliseconds(std::chrono::duration<double, std::milli> duration) { return duration.count(); }

}  // namespace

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

void Generation::Refuse(absl::Status error) {
  OnError(std::move(error));
  Flush();
}

void Generation::Accept(const Tokenizer& tokenizer, const ValidRequest& request, Ticket ticket) {
  decoder_.emplace(tokenizer, request);
  const std::scoped_lock lock(mutex_);
  prompt_tokens_ = static_cast<int>(request.prompt.size());
  if (!ended()) ticket_ = std::move(ticket);
}

void Generation::OnStart() {
  const std::scoped_lock lock(mutex_);
  started_ = Clock::now();
}

void Generation::OnPromptToken(ScoredToken token) { decoder_->PushPromptLogprob(token.logprob); }

bool Generation::OnToken(ScoredToken token) {
  TokenEvent event = decoder_->Push(std::move(token));
  const std::scoped_lock lock(mutex_);
  if (ended()) return false;
  last_token_ = Clock::now();
  if (++generated_tokens_ == 1) first_token_ = last_token_;
  if (event.summary) finish_reason_ = event.summary->finish_reason;
  events_.push_back(std::move(event));
  return !ended();
}

void Generation::OnError(absl::Status error) {
  const std::scoped_lock lock(mutex_);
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
  if (generated_tokens_ > 1) {
    absl::StrAppendFormat(&line, " time_per_token=%.2fms",
                          Milliseconds(last_token_ - first_token_) / (generated_tokens_ - 1));
  }
  absl::StrAppendFormat(&line, " total_time=%.1fms", Milliseconds(now - arrived_));
  if (!finish_reason_) absl::StrAppendFormat(&line, " (%s)", error_.message());
  return line;
}

}  // namespace nybble
