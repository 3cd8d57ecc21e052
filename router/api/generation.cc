#include "router/api/generation.h"

#include <utility>

#include "router/api/output_decoder.h"

namespace nybble {
namespace {

// Roughly. Short texts are within the structs.
size_t BytesOf(const TokenEvent& event) {
  size_t bytes = sizeof(event) + event.text.size() + event.top.size() * sizeof(TokenLogprob);
  if (event.echo) {
    bytes += event.echo->tokens.size() * sizeof(TextToken);
    bytes += event.echo->top.size() * sizeof(std::vector<TokenLogprob>);
    for (const auto& top : event.echo->top) bytes += top.size() * sizeof(TokenLogprob);
  }
  if (event.summary) {
    bytes +=
        event.summary->generated_text.size() + event.summary->prefill.size() * sizeof(TextToken);
  }
  return bytes;
}

// What a transport keeps for a call.
constexpr size_t kCallBytes = size_t{32} << 10;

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
    return generation_->Push(std::move(event), last_token_);
  }

 private:
  std::shared_ptr<Generation> generation_;
  int index_;
  OutputDecoder decoder_;
  std::optional<Clock::time_point> last_token_;
};

Generation::Generation(Audience& audience, RequestContext context, Delivery delivery,
                       std::function<void()> on_ready)
    : audience_(audience),
      delivery_(delivery),
      on_ready_(std::move(on_ready)),
      record_{.context = std::move(context)} {}

absl::StatusOr<std::optional<TokenEvent>> Generation::Next() {
  const std::scoped_lock lock(mutex_);
  std::optional<TokenEvent> event;
  if (!events_.empty()) {
    event = std::move(events_.front());
    events_.pop_front();
  }
  if (events_.empty() && ended()) ticket_ = nullptr;
  if (!event && !record_.error.ok()) return record_.error;
  return event;
}

void Generation::Cancel(absl::Status reason) {
  {
    const std::scoped_lock lock(mutex_);
    cancelled_ = true;
    record_.error.Update(std::move(reason));
    events_.clear();
    ticket_ = nullptr;
  }
  Flush();
}

Timings Generation::timings() {
  const std::scoped_lock lock(mutex_);
  const Clock::time_point queued = record_.queued.value_or(record_.arrived);
  const Clock::time_point started = record_.started.value_or(queued);
  return {.validation = queued - record_.arrived,
          .queue = started - queued,
          .inference = record_.last_token - started};
}

std::shared_ptr<SequenceListener> Generation::AddChoice(const Tokenizer& tokenizer,
                                                        const ValidRequest& request) {
  OutputDecoder decoder(tokenizer, request);
  const std::scoped_lock lock(mutex_);
  record_.prompt_tokens += std::ssize(request.prompt);
  record_.max_new_tokens += request.max_new_tokens;
  return std::make_shared<Choice>(shared_from_this(), record_.choices++, std::move(decoder));
}

void Generation::Accept(Ticket ticket) {
  {
    const std::scoped_lock lock(mutex_);
    record_.queued = Clock::now();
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
  if (!record_.started) record_.started = Clock::now();
}

bool Generation::Push(TokenEvent event, std::optional<Clock::time_point>& last) {
  const std::scoped_lock lock(mutex_);
  if (ended()) return false;
  const Clock::time_point now = Clock::now();
  const std::chrono::duration<double> waited = now - last.value_or(record_.arrived);
  for (RequestObserver* observer : audience_.observers) observer->OnToken(!last, waited.count());
  last = record_.last_token = now;
  if (++record_.generated_tokens == 1) record_.first_token = now;
  if (event.summary) record_.cached_tokens += event.summary->cached_tokens;
  event.ends_request = event.summary && ++finished_choices_ == record_.choices;
  if (event.ends_request) record_.finish_reason = event.summary->finish_reason;
  return events_.emplace_back(std::move(event)).summary == nullptr;
}

void Generation::Fail(absl::Status error) {
  const std::scoped_lock lock(mutex_);
  cancelled_ = true;
  record_.error.Update(std::move(error));
}

void Generation::Flush() {
  std::optional<RequestRecord> final_record;
  size_t unread_bytes = 0;
  {
    const std::scoped_lock lock(mutex_);
    if (delivery_ == Delivery::kAtEnd && !ended()) return;
    if (ended() && !std::exchange(retired_, true)) {
      record_.ended = Clock::now();
      final_record = record_;
      for (const TokenEvent& event : events_) unread_bytes += BytesOf(event);
    }
  }
  if (final_record) Retire(*final_record, unread_bytes);
  on_ready_();
}

void Generation::Retire(const RequestRecord& record, size_t unread_bytes) {
  LogRequest(record);
  for (RequestObserver* observer : audience_.observers) observer->OnEnd(record);
  Ticket place;
  if (unread_bytes > 0) {
    place = audience_.unread.Enter(kCallBytes + unread_bytes, [weak = weak_from_this()] {
      if (const auto self = weak.lock()) {
        self->Cancel(absl::AbortedError("The answer was not read in time, and has been dropped"));
      }
    });
  }
  const std::scoped_lock lock(mutex_);
  ticket_ = events_.empty() ? nullptr : std::move(place);
}

}  // namespace nybble
