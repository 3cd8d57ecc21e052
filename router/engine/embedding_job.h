// One request for embeddings in progress, between the scheduler and a transport.

#ifndef NYBBLE_ROUTER_ENGINE_EMBEDDING_JOB_H_
#define NYBBLE_ROUTER_ENGINE_EMBEDDING_JOB_H_

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "router/engine/accounting.h"
#include "router/engine/embedding.h"
#include "router/engine/pooler.h"
#include "router/scheduler/sequence_request.h"

namespace nybble::engine {

// Gathers a vector for each input. A failure of one input ends them all. Logs one line when it
// ends, or when it is destroyed because its client has left. Its memory counts in
// Accounting::unread. Thread-safe.
class EmbeddingJob : public std::enable_shared_from_this<EmbeddingJob> {
 public:
  // Called at most once, on any thread, and must not block.
  using OnEnd = std::function<void(absl::StatusOr<Embeddings>)>;

  EmbeddingJob(Accounting& accounting, RequestContext context, std::function<bool()> abandoned,
               OnEnd on_end);
  EmbeddingJob(const EmbeddingJob&) = delete;
  EmbeddingJob& operator=(const EmbeddingJob&) = delete;
  ~EmbeddingJob();

  // Gives each sequence its listener, with a copy of `pooler`. `bytes` is the most that the
  // sequences and their vectors take. `adapter_id` is for the log.
  void Accept(std::vector<scheduler::SequenceRequest>& sequences, const Pooler& pooler,
              size_t bytes, std::string adapter_id);

  // Ends it at once. The scheduler follows within a step.
  void Refuse(absl::Status error);

 private:
  class Input;
  using Clock = RequestRecord::Clock;

  void Start();
  void Finish(size_t index, absl::StatusOr<std::vector<float>> embedding, int cached_tokens);
  void Fail(absl::Status error);
  void Flush();
  void Report();

  Accounting& accounting_;
  const std::function<bool()> abandoned_;
  const OnEnd on_end_;
  std::atomic<bool> failed_ = false;

  std::mutex mutex_;  // Guards the rest until `has_ended_`, after which nothing changes it.
  RequestRecord record_;
  std::vector<std::vector<float>> vectors_;
  size_t finished_inputs_ = 0;
  bool has_ended_ = false;
  std::unique_ptr<Backlog::Entry> backlog_entry_;
};

}  // namespace nybble::engine

#endif  // NYBBLE_ROUTER_ENGINE_EMBEDDING_JOB_H_
