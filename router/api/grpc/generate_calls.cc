#include "router/api/grpc/generate_calls.h"

#include <atomic>
#include <chrono>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "router/api/grpc/call.h"
#include "router/api/grpc/requests.h"
#include "router/api/grpc/responses.h"
#include "router/api/grpc/scoring.h"

namespace nybble::grpc_api {
namespace {

using grpc::ByteBuffer;
using grpc::CallbackServerContext;

// A call that has a Generation, which may wake it at any time, and so has only a weak pointer.
template <typename Reactor, typename Request>
class GenerationCall : public Call<Reactor, Request> {
 public:
  GenerationCall(CallbackServerContext& context, engine::Engine& engine, engine::Delivery delivery)
      : Call<Reactor, Request>(context, engine),
        deadline_(context.deadline()),
        delivery_(delivery) {}

  void OnCancel() override {
    this->NoteLeaving();
    if (generation_ == nullptr) return;  // It was refused.
    generation_->Cancel(std::chrono::system_clock::now() >= deadline_
                            ? absl::DeadlineExceededError("The deadline has passed")
                            : absl::CancelledError("The client has left"));
  }

 protected:
  // Sends what the generation has ready. Any number of threads may call it, at any time.
  virtual void Send() = 0;

  void Fail(const absl::Status& error) override { generation_->Refuse(error); }

  void Submit(std::vector<engine::RawRequest> requests) {
    for (engine::RawRequest& request : requests) request.authorization = this->authorization();
    this->engine().GenerateAll(std::move(requests), generation_);
  }

  void Generate(const v1::GenerateRequest& message) {
    absl::StatusOr<engine::RawRequest> request = ReadRequest(message);
    if (!request.ok()) return Fail(request.status());
    request->authorization = this->authorization();
    this->engine().Generate(*std::move(request), generation_);
  }

  // The job keeps this object alive for `write`. If that fails, Send follows with the error.
  void WriteOnWorker(size_t bytes, absl::AnyInvocable<void() &&> write) {
    this->engine().WriteAnswer(
        bytes, this->HasLeft(), std::move(write),
        [generation = generation_](const absl::Status& error) { generation->Drop(error); });
  }

  engine::Generation& generation() { return *generation_; }
  const text::Tokenizer& tokenizer() const { return this->engine().tokenizer(); }

 private:
  void Open() override {
    generation_ =
        std::make_shared<engine::Generation>(this->engine().accounting(), this->identity(),
                                             delivery_, [this, weak = this->weak_from_this()] {
                                               if (const auto alive = weak.lock()) Send();
                                             });
  }

  std::chrono::system_clock::time_point deadline_;
  engine::Delivery delivery_;
  std::shared_ptr<engine::Generation> generation_;
};

// Responds once, when the generation and anything else that it awaits have ended.
template <typename Request, typename Response>
class UnaryCall : public GenerationCall<grpc::ServerUnaryReactor, Request> {
 public:
  UnaryCall(CallbackServerContext& context, engine::Engine& engine, ByteBuffer& response)
      : GenerationCall<grpc::ServerUnaryReactor, Request>(context, engine,
                                                          engine::Delivery::kAtEnd),
        response_(response) {}

 protected:
  virtual absl::Status Describe(std::vector<engine::ChoiceEvents> choices, Response& message) = 0;

  // Holds the response back until one more call of Arrive. Must precede the generation's start.
  void AwaitAnother() { ++awaited_; }

  void Arrive() {
    if (--awaited_ > 0) return;
    const absl::StatusOr<size_t> bytes = this->generation().AnswerBytes();
    if (bytes.ok()) this->WriteOnWorker(*bytes, [this] { Write(); });  // Else Send has the error.
  }

 private:
  // The generation has ended. A later call means that it has been cancelled since.
  void Send() override {
    if (const absl::Status outcome = this->generation().AnswerBytes().status(); !outcome.ok()) {
      this->FinishOnce(outcome);
    } else if (!ended_.exchange(true)) {
      Arrive();
    }
  }

  void Write() {
    absl::StatusOr<std::vector<engine::ChoiceEvents>> choices = this->generation().TakeAnswer();
    if (!choices.ok()) return;  // Send has told the client.
    Response message;
    const absl::Status described = Describe(*std::move(choices), message);
    described.ok() ? this->Respond(message, response_) : this->FinishOnce(described);
    this->generation().Release();
  }

  ByteBuffer& response_;
  std::atomic<bool> ended_ = false;
  std::atomic<int> awaited_ = 1;  // At first only the generation.
};

class GenerateCall final : public UnaryCall<v1::GenerateRequest, v1::GenerateResponse> {
 public:
  using UnaryCall::UnaryCall;

 private:
  void Serve(const v1::GenerateRequest& message) override { Generate(message); }

  absl::Status Describe(std::vector<engine::ChoiceEvents> choices,
                        v1::GenerateResponse& message) override {
    WriteAnswer(std::move(choices), tokenizer(), message);
    return absl::OkStatus();
  }
};

class ScoreCall final : public UnaryCall<v1::ScoreRequest, v1::ScoreResponse> {
 public:
  ScoreCall(CallbackServerContext& context, engine::Engine& engine,
            std::shared_ptr<const engine::ServerInfo> info, ByteBuffer& response)
      : UnaryCall(context, engine, response), info_(std::move(info)) {}

 private:
  void Serve(const v1::ScoreRequest& message) override {
    absl::StatusOr<engine::Prompt> prompt = ReadPrompt(message);
    if (!prompt.ok()) return Fail(prompt.status());
    absl::StatusOr<std::vector<engine::RawRequest>> requests =
        MakeScoringRequests(*prompt, message, info_->limits);
    if (!requests.ok()) return Fail(requests.status());
    with_alternatives_ = message.top_n_tokens() > 0;
    const bool has_context = !message.continuations().empty();
    if (has_context) AwaitAnother();
    Submit(*std::move(requests));
    if (has_context && !generation().cancelled()) TokenizeContext(*std::move(prompt));
  }

  // This runs beside the sequences. Were they to wait for it, no limit would count their memory.
  void TokenizeContext(engine::Prompt prompt) {
    engine().Tokenize({.prompt = std::move(prompt)}, HasLeft(),
                      [this, self = shared_from_this()](absl::StatusOr<engine::Tokenized> result) {
                        if (!result.ok()) return Fail(result.status());
                        for (const engine::TextToken& token : result->tokens) {
                          context_ids_.push_back(token.id);
                        }
                        Arrive();
                      });
  }

  absl::Status Describe(std::vector<engine::ChoiceEvents> sequences,
                        v1::ScoreResponse& message) override {
    return WriteScores(std::move(sequences), context_ids_, with_alternatives_, tokenizer(),
                       message);
  }

  std::shared_ptr<const engine::ServerInfo> info_;
  bool with_alternatives_ = false;
  std::vector<TokenId> context_ids_;  // Of the prompt alone, if it has continuations.
};

class StreamCall final : public GenerationCall<StreamReactor, v1::GenerateRequest> {
 public:
  StreamCall(CallbackServerContext& context, engine::Engine& engine)
      : GenerationCall(context, engine, engine::Delivery::kEachToken) {}

  void OnWriteDone(bool ok) override {
    if (!ok) OnCancel();
    message_.Clear();
    ForgetUnsent();
    {
      const std::scoped_lock lock(mutex_);
      busy_ = false;
    }
    Send();
  }

 private:
  void Serve(const v1::GenerateRequest& message) override { Generate(message); }

  // While a worker is to write the next event, this finds it still ahead, until a cancellation
  // leaves only the error.
  void Send() override {
    std::unique_lock lock(mutex_);
    if (busy_) return;
    const std::optional<size_t> large = generation().LargeEventAhead();
    if (!large) {
      SendNext(lock);
    } else if (!std::exchange(queued_, true)) {
      WriteOnWorker(*large, [this] {
        std::unique_lock relock(mutex_);
        queued_ = false;
        if (!busy_) SendNext(relock);
      });
    }
  }

  void SendNext(std::unique_lock<std::mutex>& lock) {
    absl::StatusOr<std::optional<engine::TokenEvent>> next = generation().Next();
    if (next.ok() && !next->has_value()) return;
    busy_ = true;
    lock.unlock();
    if (!next.ok()) {
      Finish(ToGrpc(next.status()));
      return;
    }
    const bool may_be_large = (*next)->summary != nullptr;
    const bool is_last = (*next)->ends_request;
    const absl::Status written = engine::CatchFailedAllocation([&] {
      v1::GenerateStreamResponse message;
      WriteEvent(**std::move(next), tokenizer(), message);
      ByteBuffer bytes = SerializeMessage(message);
      message_.Swap(&bytes);
      if (may_be_large) CountUnsent(message_.Length());
    });
    if (!written.ok()) {
      generation().Drop(written);
      Finish(ToGrpc(written));
    } else if (is_last) {
      StartWriteAndFinish(&message_, grpc::WriteOptions(), grpc::Status::OK);
    } else {
      StartWrite(&message_);
    }
  }

  std::mutex mutex_;
  bool busy_ = false;    // While a write is under way, and for good once the call is finished.
  bool queued_ = false;  // A worker is to write the next event.
  ByteBuffer message_;   // Belongs to the thread that set `busy_`.
};

}  // namespace

grpc::ServerUnaryReactor* StartGenerate(CallbackServerContext& context, const ByteBuffer& request,
                                        ByteBuffer& response, engine::Engine& engine,
                                        const engine::ApiKeys& api_keys) {
  return std::make_shared<GenerateCall>(context, engine, response)
      ->Start("Generate", request, api_keys);
}

StreamReactor* StartGenerateStream(CallbackServerContext& context, const ByteBuffer& request,
                                   engine::Engine& engine, const engine::ApiKeys& api_keys) {
  return std::make_shared<StreamCall>(context, engine)->Start("GenerateStream", request, api_keys);
}

grpc::ServerUnaryReactor* StartScore(CallbackServerContext& context, const ByteBuffer& request,
                                     ByteBuffer& response, engine::Engine& engine,
                                     const engine::ApiKeys& api_keys,
                                     std::shared_ptr<const engine::ServerInfo> info) {
  return std::make_shared<ScoreCall>(context, engine, std::move(info), response)
      ->Start("Score", request, api_keys);
}

}  // namespace nybble::grpc_api
