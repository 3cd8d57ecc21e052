#include "router/engine/embedding_job.h"

#include <utility>

#include "router/engine/allocation.h"

namespace nybble::engine {

// One sequence of the request. It belongs to the scheduler's thread.
class EmbeddingJob::Input final : public scheduler::SequenceListener {
 public:
  Input(std::shared_ptr<EmbeddingJob> job, size_t index, Pooler pooler)
      : job_(std::move(job)), index_(index), pooler_(std::move(pooler)) {}

  bool cancelled() const override { return job_->failed_ || job_->abandoned_(); }
  void OnStart() override { job_->Start(); }
  void OnCachedTokens(int count) override { cached_tokens_ += count; }
  void OnError(absl::Status error) override { job_->Fail(std::move(error)); }
  void Flush() override { job_->Flush(); }

  void OnPromptToken(ScoredToken token) override {
    const absl::Status added = CatchFailedAllocation([&] { pooler_.Add(token.hidden); });
    if (!added.ok()) job_->Refuse(added);
  }

  bool OnToken(ScoredToken token) override {
    const absl::Status finished = CatchFailedAllocation([&] {
      pooler_.Add(token.hidden);
      job_->Finish(index_, pooler_.Finish(), cached_tokens_);
    });
    if (!finished.ok()) job_->Fail(finished);
    return false;
  }

 private:
  std::shared_ptr<EmbeddingJob> job_;
  size_t index_;
  Pooler pooler_;
  int cached_tokens_ = 0;
};

EmbeddingJob::EmbeddingJob(Accounting& accounting, RequestContext context,
                           std::function<bool()> abandoned, OnEnd on_end)
    : accounting_(accounting),
      abandoned_(std::move(abandoned)),
      on_end_(std::move(on_end)),
      record_{.context = std::move(context), .embeds = true} {}

EmbeddingJob::~EmbeddingJob() {
  if (has_ended_) return;
  record_.error.Update(absl::CancelledError("The client has left"));
  Report();
}

void EmbeddingJob::Accept(std::vector<scheduler::SequenceRequest>& sequences, const Pooler& pooler,
                          size_t bytes, std::string adapter_id) {
  const std::scoped_lock lock(mutex_);
  record_.adapter_id = std::move(adapter_id);
  for (scheduler::SequenceRequest& sequence : sequences) {
    sequence.listener = std::make_shared<Input>(shared_from_this(), record_.choices++, pooler);
    record_.prompt_tokens += std::ssize(sequence.prompt);
  }
  vectors_.resize(sequences.size());
  record_.queued = Clock::now();
  backlog_entry_ = accounting_.unread.Enter(0, [weak = weak_from_this()](const absl::Status& why) {
    if (const std::shared_ptr<EmbeddingJob> self = weak.lock()) self->Refuse(why);
  });
  backlog_entry_->Update(bytes, /*unread_since=*/std::nullopt);
}

void EmbeddingJob::Refuse(absl::Status error) {
  Fail(std::move(error));
  Flush();
}

void EmbeddingJob::Start() {
  const std::scoped_lock lock(mutex_);
  if (!has_ended_ && !record_.started) record_.started = Clock::now();
}

void EmbeddingJob::Finish(size_t index, absl::StatusOr<std::vector<float>> embedding,
                          int cached_tokens) {
  if (!embedding.ok()) {
    Fail(embedding.status());
    return;
  }
  const std::scoped_lock lock(mutex_);
  if (has_ended_) return;
  vectors_[index] = *std::move(embedding);
  record_.cached_tokens += cached_tokens;
  ++finished_inputs_;
}

void EmbeddingJob::Fail(absl::Status error) {
  const std::scoped_lock lock(mutex_);
  failed_ = true;
  if (!has_ended_) record_.error.Update(std::move(error));
}

void EmbeddingJob::Flush() {
  {
    const std::scoped_lock lock(mutex_);
    if (has_ended_ || (record_.error.ok() && finished_inputs_ < vectors_.size())) return;
    has_ended_ = true;
  }
  Report();
  if (abandoned_()) return;
  if (record_.error.ok()) {
    on_end_(Embeddings{std::move(vectors_), record_.prompt_tokens, record_.cached_tokens});
  } else {
    on_end_(record_.error);
  }
}

void EmbeddingJob::Report() {
  record_.ended = Clock::now();
  LogRequest(record_);
  for (RequestObserver* observer : accounting_.observers) observer->OnEnd(record_);
}

}  // namespace nybble::engine
