#include "router/engine/generation.h"

#include <utility>

#include "router/engine/allocation.h"
#include "router/engine/output_decoder.h"
#include "router/engine/request_size.h"

namespace nybble::engine {
namespace {

constexpr int64_t kMostItemsOfSmallEvent = 1024;  // Written in under a millisecond.

}  // namespace

// One sequence of the request. It belongs to the scheduler's thread.
class Generation::Choice final : public scheduler::SequenceListener {
 public:
  Choice(std::shared_ptr<Generation> generation, int index, OutputDecoder decoder, size_t bytes)
      : bytes(bytes),
        generation_(std::move(generation)),
        index_(index),
        decoder_(std::move(decoder)) {}

  bool cancelled() const override { return generation_->cancelled(); }
  void OnStart() override { generation_->Start(); }
  void OnCachedTokens(int count) override { decoder_.AddCachedTokens(count); }
  void OnPromptToken(ScoredToken token) override { decoder_.PushPromptToken(std::move(token)); }
  void OnError(absl::Status error) override { generation_->Fail(std::move(error)); }
  void Flush() override { generation_->Flush(); }

  bool OnToken(ScoredToken token) override {
    bool goes_on = false;
    const absl::Status pushed = CatchFailedAllocation([&] {
      TokenEvent event = decoder_.Push(std::move(token));
      event.choice = index_;
      goes_on = generation_->Push(std::move(event), *this);
    });
    if (!pushed.ok()) generation_->Fail(pushed);
    return goes_on;
  }

  const size_t bytes;
  std::optional<Clock::time_point> last_token;

 private:
  std::shared_ptr<Generation> generation_;
  int index_;
  OutputDecoder decoder_;
};

Generation::Generation(Accounting& accounting, RequestContext context, Delivery delivery,
                       std::function<void()> on_ready)
    : accounting_(accounting),
      delivery_(delivery),
      on_ready_(std::move(on_ready)),
      record_{.context = std::move(context)} {}

absl::StatusOr<std::optional<TokenEvent>> Generation::Next() {
  const std::scoped_lock lock(mutex_);
  std::optional<TokenEvent> event;
  if (!events_.empty()) {
    event = std::move(events_.front());
    events_.pop_front();
    bytes_ -= BytesOf(*event);
    unread_since_ = events_.empty() ? std::nullopt : std::optional(Clock::now());
  }
  Account();
  if (!event && !record_.error.ok()) return record_.error;
  return event;
}

std::optional<size_t> Generation::LargeEventAhead() {
  const std::scoped_lock lock(mutex_);
  const int64_t items = events_.empty() ? 0 : ItemsOf(events_.front());
  if (items <= kMostItemsOfSmallEvent) return std::nullopt;
  unread_since_.reset();  // From now on it waits for the server.
  Account();
  return items * kBytesOfWrittenItem;
}

absl::StatusOr<size_t> Generation::AnswerBytes() {
  const std::scoped_lock lock(mutex_);
  if (!record_.error.ok()) return record_.error;
  const size_t unpacked_bytes = record_.generated_tokens * sizeof(TokenEvent);
  return unpacked_bytes + answer_items_ * kBytesOfWrittenItem;
}

absl::StatusOr<std::vector<ChoiceEvents>> Generation::TakeAnswer() {
  std::unique_lock lock(mutex_);
  if (!record_.error.ok()) return record_.error;
  answer_is_taken_ = true;
  std::vector<PackedEvents> packed = std::exchange(answer_, {});
  lock.unlock();
  std::vector<ChoiceEvents> choices;
  choices.reserve(packed.size());
  for (PackedEvents& events : packed) choices.push_back(std::exchange(events, {}).Unpack());
  return choices;
}

void Generation::Release() {
  const std::scoped_lock lock(mutex_);
  Clear();
}

void Generation::Cancel(absl::Status reason) {
  {
    const std::scoped_lock lock(mutex_);
    cancelled_ = true;
    record_.error.Update(std::move(reason));
    Clear();
  }
  Flush();
}

void Generation::Drop(const absl::Status& reason) {
  accounting_.ReportDrop(record_.context.id, reason.message());  // The context never changes.
  Cancel(reason);
}

Timings Generation::timings() {
  const std::scoped_lock lock(mutex_);
  const Clock::time_point queued = record_.queued.value_or(record_.arrived);
  const Clock::time_point started = record_.started.value_or(queued);
  return {.validation = queued - record_.arrived,
          .queue = started - queued,
          .inference = record_.last_token - started};
}

std::shared_ptr<scheduler::SequenceListener> Generation::AddChoice(const text::Tokenizer& tokenizer,
                                                                   const ValidRequest& request) {
  OutputDecoder decoder(tokenizer, request);
  const std::scoped_lock lock(mutex_);
  record_.adapter_id = request.adapter_id;
  record_.prompt_tokens += std::ssize(request.prompt);
  record_.max_new_tokens += request.max_new_tokens;
  const size_t bytes = BytesOfSequence(request);
  bytes_ += bytes;
  if (delivery_ == Delivery::kAtEnd) answer_.emplace_back();
  return std::make_shared<Choice>(shared_from_this(), record_.choices++, std::move(decoder), bytes);
}

void Generation::Accept(size_t prompt_bytes) {
  {
    const std::scoped_lock lock(mutex_);
    record_.queued = Clock::now();
    prompt_bytes_ = prompt_bytes;
    backlog_entry_ =
        accounting_.unread.Enter(0, [weak = weak_from_this()](const absl::Status& why) {
          const std::shared_ptr<Generation> self = weak.lock();
          if (self && !self->answer_is_taken_)
            self->Drop(why);  // A taken one is about to be freed.
        });
    Account();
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

bool Generation::Push(TokenEvent event, Choice& choice) {
  std::unique_lock lock(mutex_);
  if (ended()) return false;
  if (delivery_ == Delivery::kAtEnd) answer_items_ += ItemsOf(event);
  if (const int64_t items = answer_items_; items > kMaxAnswerItems) {
    lock.unlock();
    Fail(AnswerTooLarge(items));
    return false;
  }
  const Clock::time_point now = Clock::now();
  std::optional<Clock::time_point>& last = choice.last_token;
  const std::chrono::duration<double> waited = now - last.value_or(record_.arrived);
  for (RequestObserver* observer : accounting_.observers) observer->OnToken(!last, waited.count());
  last = record_.last_token = now;
  if (++record_.generated_tokens == 1) record_.first_token = now;
  const GenerationSummary* summary = event.summary.get();  // It stays where it is.
  const bool ends_request = summary != nullptr && finished_choices_ + 1 == record_.choices;
  event.ends_request = ends_request;
  if (delivery_ == Delivery::kAtEnd) {
    PackedEvents& of_choice = answer_[event.choice];
    bytes_ += of_choice.Append(std::move(event));
  } else {
    bytes_ += BytesOf(events_.emplace_back(std::move(event)));
    if (events_.size() == 1) unread_since_ = now;
  }
  if (summary != nullptr) {
    ++finished_choices_;
    bytes_ -= choice.bytes;
    record_.cached_tokens += summary->cached_tokens;
    if (ends_request) record_.finish_reason = summary->finish_reason;
  }
  Account();
  return summary == nullptr;
}

// A stream still gives the events from before the error.
void Generation::Fail(absl::Status error) {
  const std::scoped_lock lock(mutex_);
  cancelled_ = true;
  record_.error.Update(std::move(error));
  Account();
}

void Generation::Flush() {
  accounting_.unread.Shed();
  std::optional<RequestRecord> final_record;
  {
    const std::scoped_lock lock(mutex_);
    if (delivery_ == Delivery::kAtEnd && !ended()) return;
    if (ended() && !std::exchange(end_is_reported_, true)) {
      record_.ended = Clock::now();
      final_record = record_;
    }
  }
  if (final_record) {
    LogRequest(*final_record);
    for (RequestObserver* observer : accounting_.observers) observer->OnEnd(*final_record);
  }
  on_ready_();
}

void Generation::Account() {
  const bool has_answer = delivery_ == Delivery::kAtEnd && record_.error.ok();
  if (ended() && events_.empty() && !has_answer) Clear();
  if (backlog_entry_) backlog_entry_->Update(kCallBytes + prompt_bytes_ + bytes_, unread_since_);
}

void Generation::Clear() {
  events_.clear();
  answer_.clear();
  backlog_entry_ = nullptr;
}

}  // namespace nybble::engine
