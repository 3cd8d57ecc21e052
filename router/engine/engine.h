// The way in for requests from every transport.
#ifndef NYBBLE_ROUTER_ENGINE_ENGINE_H_
#define NYBBLE_ROUTER_ENGINE_ENGINE_H_

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "router/engine/embedding.h"
#include "router/engine/events.h"
#include "router/engine/generation.h"
#include "router/engine/output_guide.h"
#include "router/engine/request.h"
#include "router/engine/validation.h"
#include "router/engine/work_queue.h"
#include "router/scheduler/admission_gate.h"
#include "router/scheduler/scheduler.h"
#include "router/text/chat/chat_template.h"
#include "router/text/grammar/compiler.h"
#include "router/text/tokenizer/tokenizer.h"

namespace nybble::engine {

class EmbeddingJob;

inline constexpr int kEngineWorkerThreads = 2;  // One huge text leaves a thread for the others.
inline constexpr int kMaxCompilesAtOnce = 4;
inline constexpr size_t kMaxWaitingBytes = size_t{96} << 20;  // To be parsed or tokenized.

// The limits on memory suit the default --max-concurrent-requests. With a larger value, `places`,
// they grow by this factor.
double MemoryScale(int places);

// Validates, tokenizes and queues requests. Thread-safe, and no method blocks: long texts are
// tokenized on threads of its own.
class Engine {
 public:
  using TokenizeCallback = std::function<void(absl::StatusOr<Tokenized>)>;
  using DetokenizeCallback = std::function<void(absl::StatusOr<std::string>)>;
  using EmbedCallback = std::function<void(absl::StatusOr<Embeddings>)>;

  // `tokenizer`, `scheduler` and `accounting` must outlive this object.
  Engine(const text::Tokenizer& tokenizer, scheduler::Scheduler& scheduler, Accounting& accounting,
         RequestLimits limits, chat::ChatTemplate chat_template = {});

  // Everything, a refusal included, is reported through `generation`, perhaps before this returns.
  void Generate(RawRequest request, const std::shared_ptr<Generation>& generation);

  // The same for several prompts, which are all accepted or all refused. Each choice is a sequence.
  void GenerateAll(std::vector<RawRequest> requests, const std::shared_ptr<Generation>& generation);

  // Calls `done` on any thread, perhaps before this returns, unless the call is `abandoned` first.
  // If `done` runs out of memory, it is called again with that error.
  void Tokenize(TokenizeRequest request, std::function<bool()> abandoned, TokenizeCallback done);

  // The same for the text of `ids`, which is valid UTF-8. Errors call the ids `tokens`.
  void Detokenize(std::vector<TokenId> ids, bool skip_special_tokens,
                  std::function<bool()> abandoned, DetokenizeCallback done);

  // Calls `done` as Tokenize does, and with a result only where it may take its time to write the
  // answer. The request is logged and counted under `context`, a refusal included. `abandoned` is
  // asked before every step, and must be quick. A model that declares no pooling is refused with
  // INVALID_ARGUMENT, as is generating with one that does.
  void Embed(EmbedRequest request, RequestContext context, std::function<bool()> abandoned,
             EmbedCallback done);

  // Calls `write` on a worker, once Accounting::responses has room for about `bytes`. If that
  // takes too long, or it runs out of memory, calls `fail`. Calls neither once the call is
  // `abandoned`.
  void WriteAnswer(size_t bytes, std::function<bool()> abandoned,
                   absl::AnyInvocable<void() &&> write,
                   std::function<void(const absl::Status&)> fail);

  // Calls `read`, which parses a request of `bytes`, here if that is quick and else on a worker. If
  // too many are waiting, or it runs out of memory, calls `fail`.
  void ReadRequest(WorkQueue::Lane lane, size_t bytes, std::function<bool()> abandoned,
                   absl::AnyInvocable<void() &&> read,
                   std::function<void(const absl::Status&)> fail);

  // Blocks until no job is left that could use a transport.
  void AwaitWorkers() {
    workers_.AwaitIdle();
    compiles_.AwaitIdle();
    workers_.AwaitIdle();  // A refusal may have left an answer to write.
  }

  const text::Tokenizer& tokenizer() const { return tokenizer_; }
  Accounting& accounting() const { return accounting_; }
  scheduler::SchedulerLoad load() const { return scheduler_.load(); }

  absl::Status liveness() const { return scheduler_.liveness(); }
  absl::Status readiness() const { return scheduler_.readiness(); }

  // No request is open, and no answer unread.
  bool idle() const {
    return scheduler_.idle() && accounting_.unread.empty() && workers_.idle() && compiles_.idle() &&
           accounting_.responses.empty();
  }

 private:
  struct Batch;

  absl::StatusOr<std::vector<scheduler::Ticket>> Admit(const std::vector<RawRequest>& requests);
  absl::StatusOr<Batch> Validate(std::vector<RawRequest> requests, const Generation& generation);
  absl::Status Prepare(std::vector<RawRequest> requests,
                       const std::shared_ptr<Generation>& generation,
                       std::vector<scheduler::Ticket> places);
  absl::Status Submit(Batch batch, const grammar::Compiler::Result& compiled,
                      Generation& generation, std::vector<scheduler::Ticket> places);
  absl::Status SubmitEmbedding(EmbedRequest request, EmbeddingJob& job, scheduler::Ticket place,
                               const std::function<bool()>& abandoned);
  std::function<bool()> RoomForResponse(size_t bytes);
  absl::StatusOr<Tokenized> TokenizeNow(TokenizeRequest request,
                                        const std::function<bool()>& abandoned) const;

  const text::Tokenizer& tokenizer_;
  scheduler::Scheduler& scheduler_;
  Accounting& accounting_;
  const RequestLimits limits_;
  const chat::ChatTemplate chat_template_;
  const GuideVocabulary guide_vocabulary_;
  grammar::Compiler compiler_;
  // These two are last, because their jobs use the rest.
  WorkQueue compiles_;  // Its threads only wait for other processes.
  WorkQueue workers_;
};

}  // namespace nybble::engine

#endif  // NYBBLE_ROUTER_ENGINE_ENGINE_H_
