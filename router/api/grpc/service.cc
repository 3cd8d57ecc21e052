#include "router/api/grpc/service.h"

#include <string>
#include <utility>

#include "nybble/v1/generation.grpc.pb.h"
#include "router/api/grpc/call.h"
#include "router/api/grpc/generate_calls.h"
#include "router/api/grpc/requests.h"
#include "router/api/grpc/responses.h"

namespace nybble::grpc_api {
namespace {

using grpc::ByteBuffer;
using grpc::CallbackServerContext;

class EmbedCall final : public Call<grpc::ServerUnaryReactor, v1::EmbedRequest> {
 public:
  EmbedCall(CallbackServerContext& context, engine::Engine& engine, ByteBuffer& response)
      : Call(context, engine), response_(response) {}

 private:
  void Serve(const v1::EmbedRequest& message) override {
    engine::EmbedRequest request = ReadRequest(message);
    request.authorization = authorization();
    engine().Embed(
        std::move(request), identity(), HasLeft(),
        [this, self = shared_from_this()](const absl::StatusOr<engine::Embeddings>& result) {
          result.ok() ? Write(*result) : FinishOnce(result.status());  // The engine has logged it.
        });
  }

  void Write(const engine::Embeddings& embeddings) {
    v1::EmbedResponse message;
    WriteEmbeddings(embeddings, message);
    Respond(message, response_);
  }

  ByteBuffer& response_;
};

class TokenizeCall final : public Call<grpc::ServerUnaryReactor, v1::TokenizeRequest> {
 public:
  TokenizeCall(CallbackServerContext& context, engine::Engine& engine, ByteBuffer& response)
      : Call(context, engine), response_(response) {}

 private:
  engine::WorkQueue::Lane lane() const override { return engine::WorkQueue::Lane::kTokenize; }

  void Serve(const v1::TokenizeRequest& message) override {
    absl::StatusOr<engine::TokenizeRequest> request = ReadRequest(message);
    if (!request.ok()) return Refuse(request.status());
    engine().Tokenize(*std::move(request), HasLeft(),
                      [this, self = shared_from_this(),
                       is_chat = message.has_chat()](absl::StatusOr<engine::Tokenized> result) {
                        result.ok() ? Write(*std::move(result), is_chat) : Refuse(result.status());
                      });
  }

  void Write(engine::Tokenized result, bool is_chat) {
    v1::TokenizeResponse message;
    for (engine::TextToken& token : result.tokens) {
      WriteToken(std::move(token), *message.add_tokens());
    }
    if (is_chat) message.set_templated_text(std::move(result.text));
    Respond(message, response_);
  }

  ByteBuffer& response_;
};

class DetokenizeCall final : public Call<grpc::ServerUnaryReactor, v1::DetokenizeRequest> {
 public:
  DetokenizeCall(CallbackServerContext& context, engine::Engine& engine, ByteBuffer& response)
      : Call(context, engine), response_(response) {}

 private:
  engine::WorkQueue::Lane lane() const override { return engine::WorkQueue::Lane::kTokenize; }

  void Serve(const v1::DetokenizeRequest& message) override {
    engine().Detokenize({message.tokens().begin(), message.tokens().end()},
                        message.skip_special_tokens(), HasLeft(),
                        [this, self = shared_from_this()](absl::StatusOr<std::string> text) {
                          text.ok() ? Write(*std::move(text)) : Refuse(text.status());
                        });
  }

  void Write(std::string text) {
    v1::DetokenizeResponse message;
    message.set_text(std::move(text));
    Respond(message, response_);
  }

  ByteBuffer& response_;
};

class InfoCall final : public Call<grpc::ServerUnaryReactor, v1::InfoRequest> {
 public:
  InfoCall(CallbackServerContext& context, engine::Engine& engine,
           std::shared_ptr<const engine::ServerInfo> info, ByteBuffer& response)
      : Call(context, engine), info_(std::move(info)), response_(response) {}

 private:
  void Serve(const v1::InfoRequest& /*request*/) override {
    v1::InfoResponse message;
    WriteInfo(*info_, engine().load(), message);
    Respond(message, response_);
  }

  std::shared_ptr<const engine::ServerInfo> info_;
  ByteBuffer& response_;
};

using Methods = v1::Generation;
using WithModelMethods = Methods::WithRawCallbackMethod_Generate<
    Methods::WithRawCallbackMethod_GenerateStream<Methods::WithRawCallbackMethod_Score<
        Methods::WithRawCallbackMethod_Embed<Methods::Service>>>>;
using RawService =
    Methods::WithRawCallbackMethod_Tokenize<Methods::WithRawCallbackMethod_Detokenize<
        Methods::WithRawCallbackMethod_Info<WithModelMethods>>>;

class GenerationService final : public RawService {
 public:
  GenerationService(engine::Engine& engine, engine::ServerInfo info, engine::ApiKeys api_keys)
      : engine_(engine),
        info_(std::make_shared<const engine::ServerInfo>(std::move(info))),
        api_keys_(std::move(api_keys)) {}

  grpc::ServerUnaryReactor* Generate(CallbackServerContext* context, const ByteBuffer* request,
                                     ByteBuffer* response) override {
    return StartGenerate(*context, *request, *response, engine_, api_keys_);
  }

  StreamReactor* GenerateStream(CallbackServerContext* context,
                                const ByteBuffer* request) override {
    return StartGenerateStream(*context, *request, engine_, api_keys_);
  }

  grpc::ServerUnaryReactor* Score(CallbackServerContext* context, const ByteBuffer* request,
                                  ByteBuffer* response) override {
    return StartScore(*context, *request, *response, engine_, api_keys_, info_);
  }

  grpc::ServerUnaryReactor* Embed(CallbackServerContext* context, const ByteBuffer* request,
                                  ByteBuffer* response) override {
    return std::make_shared<EmbedCall>(*context, engine_, *response)
        ->Start("Embed", *request, api_keys_);
  }

  grpc::ServerUnaryReactor* Tokenize(CallbackServerContext* context, const ByteBuffer* request,
                                     ByteBuffer* response) override {
    return std::make_shared<TokenizeCall>(*context, engine_, *response)
        ->Start("Tokenize", *request, api_keys_);
  }

  grpc::ServerUnaryReactor* Detokenize(CallbackServerContext* context, const ByteBuffer* request,
                                       ByteBuffer* response) override {
    return std::make_shared<DetokenizeCall>(*context, engine_, *response)
        ->Start("Detokenize", *request, api_keys_);
  }

  grpc::ServerUnaryReactor* Info(CallbackServerContext* context, const ByteBuffer* request,
                                 ByteBuffer* response) override {
    return std::make_shared<InfoCall>(*context, engine_, info_, *response)
        ->Start("Info", *request, api_keys_);
  }

 private:
  engine::Engine& engine_;
  const std::shared_ptr<const engine::ServerInfo> info_;
  const engine::ApiKeys api_keys_;
};

class UnknownMethodService final : public grpc::CallbackGenericService {
 public:
  explicit UnknownMethodService(const engine::Accounting& accounting) : accounting_(accounting) {}

  grpc::ServerGenericBidiReactor* CreateReactor(
      grpc::GenericCallbackServerContext* context) override {
    accounting_.ReportRefusal({.route = context->method()}, 404);
    return CallbackGenericService::CreateReactor(context);
  }

 private:
  const engine::Accounting& accounting_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeGenerationService(engine::Engine& engine,
                                                     engine::ServerInfo info,
                                                     engine::ApiKeys api_keys) {
  return std::make_unique<GenerationService>(engine, std::move(info), std::move(api_keys));
}

std::unique_ptr<grpc::CallbackGenericService> MakeUnknownMethodService(
    const engine::Accounting& accounting) {
  return std::make_unique<UnknownMethodService>(accounting);
}

}  // namespace nybble::grpc_api
