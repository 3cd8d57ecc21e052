// What every transport calls.
#ifndef NYBBLE_ROUTER_API_ENGINE_H_
#define NYBBLE_ROUTER_API_ENGINE_H_

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "router/api/events.h"
#include "router/api/generation.h"
#include "router/api/request.h"
#include "router/api/validation.h"
#include "router/api/work_queue.h"
#include "router/chat/chat_template.h"
#include "router/scheduler/admission_gate.h"
#include "router/scheduler/scheduler.h"
#include "router/text/tokenizer.h"

namespace nybble {

inline constexpr int kMaxLongTokenizeCalls = 128;
inline constexpr int kEngineWorkerThreads = 2;  // One huge text leaves a thread for the others.

// Validates, tokenizes and queues requests. Thread-safe, and no method blocks: long texts are
// tokenized on threads of its own.
class Engine {
 public:
  using TokenizeCallback = absl::AnyInvocable<void(absl::StatusOr<Tokenized>) &&>;

  // The first three must outlive this object.
  Engine(const Tokenizer& tokenizer, Scheduler& scheduler, Audience& audience, RequestLimits limits,
         ChatTemplate chat_template = {});

  // Everything, a refusal included, is reported through `generation`, perhaps before this returns.
  void Generate(RawRequest request, const std::shared_ptr<Generation>& generation);

  // For one or more prompts, which run all or none. Each choice takes a place in the queue.
  void GenerateAll(std::vector<RawRequest> requests, const std::shared_ptr<Generation>& generation);

  // Calls `done` once, on any thread, perhaps before this returns.
  void Tokenize(TokenizeRequest request, TokenizeCallback done);

  const Tokenizer& tokenizer() const { return tokenizer_; }
  Audience& audience() const { return audience_; }
  SchedulerLoad load() const { return scheduler_.load(); }

  // OK, or why it has stopped.
  absl::Status status() const { return scheduler_.status(); }
  absl::Status readiness() const { return scheduler_.readiness(); }

  // No request is open, and no answer unread.
  bool idle() const {
    return scheduler_.idle() && audience_.unread.empty() && tokenize_gate_.empty();
  }

 private:
  absl::StatusOr<Ticket> Admit(const std::vector<RawRequest>& requests);
  absl::Status Submit(std::vector<RawRequest> requests, Generation& generation, Ticket ticket);
  absl::StatusOr<Tokenized> TokenizeNow(TokenizeRequest request) const;

  const Tokenizer& tokenizer_;
  Scheduler& scheduler_;
  Audience& audience_;
  const RequestLimits limits_;
  const ChatTemplate chat_template_;
  AdmissionGate tokenize_gate_{kMaxLongTokenizeCalls};
  WorkQueue workers_;  // Last, because its jobs use the rest.
};

}  // namespace nybble

#endif  // NYBBLE_ROUTER_API_ENGINE_H_
