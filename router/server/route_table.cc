#include "router/server/route_table.h"

#include <array>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "common/base/json_writer.h"
#include "router/api/anthropic/requests.h"
#include "router/api/http/errors.h"
#include "router/api/http/generate_call.h"
#include "router/api/http/model_choice.h"
#include "router/api/openai/answers.h"
#include "router/api/openai/embeddings.h"
#include "router/api/openai/requests.h"
#include "router/api/openai/tokenizer_routes.h"
#include "router/api/pages/pages.h"
#include "router/api/responses/requests.h"
#include "router/api/tgi/answers.h"
#include "router/api/tgi/requests.h"

namespace nybble::router {
namespace {

constexpr std::string_view kModelPath = "/v1/models/";

net::HttpResponse JsonResponse(auto write) {
  net::HttpResponse response;
  JsonWriter json(response.body);
  write(json);
  return response;
}

// For a request to one of OpenAI's routes that has not reached the Engine.
void Refuse(const RoutedRequest& routed, const absl::Status& error) {
  net::HttpResponse refusal = http_api::ErrorResponse(http_api::Dialect::kOpenAi, error);
  routed.engine.accounting().ReportRefusal(routed.context, refusal.status);
  routed.exchange->Respond(std::move(refusal));
}

void Start(const RoutedRequest& routed, http_api::GenerateCall call) {
  for (engine::RawRequest& request : call.requests) request.authorization = routed.authorization;
  http_api::StartCall(std::move(call), routed.body.status(), routed.context, routed.engine,
                      routed.exchange);
}

template <tgi::TgiRoute kRoute>
void Generate(const RoutedRequest& routed) {
  Start(routed, tgi::ReadTgiCall(routed.body, kRoute, routed.model));
}

void ChatCompletions(const RoutedRequest& routed) {
  Start(routed, openai::ReadChatCall(routed.body, routed.model));
}
void Completions(const RoutedRequest& routed) {
  Start(routed, openai::ReadCompletionCall(routed.body, routed.model));
}
void Responses(const RoutedRequest& routed) {
  Start(routed, responses::ReadResponseCall(routed.body, routed.model));
}
void Messages(const RoutedRequest& routed) {
  Start(routed, anthropic::ReadMessagesCall(routed.body, routed.model));
}

void Invocations(const RoutedRequest& routed) {
  const auto has = [&routed](std::string_view field) { return routed.body[field].is_set(); };
  if (has("inputs") || (!has("messages") && !has("prompt"))) {
    Generate<tgi::TgiRoute::kRoot>(routed);
  } else {
    has("messages") ? ChatCompletions(routed) : Completions(routed);
  }
}

std::function<bool()> HasLeft(const RoutedRequest& routed) {
  return [exchange = routed.exchange] { return exchange->has_left(); };
}

// A callback for the Engine that answers a tokenizer's route. `write(result, json)` makes the body.
template <typename Result>
auto TokenizerResponder(const RoutedRequest& routed, auto write,
                        http_api::Dialect dialect = http_api::Dialect::kTgi) {
  return [exchange = routed.exchange, &accounting = routed.engine.accounting(),
          context = routed.context, write, dialect](const absl::StatusOr<Result>& result) {
    net::HttpResponse response = result.ok()
                                     ? JsonResponse([&](JsonWriter& json) { write(*result, json); })
                                     : http_api::ErrorResponse(dialect, result.status());
    if (!result.ok()) accounting.ReportRefusal(context, response.status);
    exchange->Respond(std::move(response));
  };
}

void StartTokenizing(const RoutedRequest& routed, engine::TokenizeRequest request, auto write) {
  const auto done = TokenizerResponder<engine::Tokenized>(routed, write);
  if (!routed.body.ok()) {
    done(routed.body.status());
    return;
  }
  request.with_spans = true;
  routed.engine.Tokenize(std::move(request), HasLeft(routed), done);
}

void Tokenize(const RoutedRequest& routed) {
  if (openai::IsVllmTokenizeCall(routed.body)) {
    const bool with_texts = routed.body["return_token_strs"].Or(false);
    const int most = routed.model.info.limits.max_total_tokens;
    StartTokenizing(routed, openai::ReadVllmTokenizeCall(routed.body),
                    [=](const engine::Tokenized& result, JsonWriter& json) {
                      openai::WriteVllmTokenized(result, with_texts, most, json);
                    });
    return;
  }
  auto [request, keep] = tgi::ReadTgiTokenizeCall(routed.body);
  StartTokenizing(routed, std::move(request),
                  [keep](const engine::Tokenized& result, JsonWriter& json) {
                    tgi::WriteTgiTokenized(result, keep, json);
                  });
}

// Answers with the length of the prompt that `call` would have.
void CountTokens(const RoutedRequest& routed, http_api::GenerateCall call) {
  const auto write = [dialect = call.dialect](const engine::Tokenized& result, JsonWriter& json) {
    json.Object([&] {
      if (dialect == http_api::Dialect::kOpenAi) json.Member("object", "response.input_tokens");
      json.Member("input_tokens", result.tokens.size());
    });
  };
  const auto done = TokenizerResponder<engine::Tokenized>(routed, write, call.dialect);
  if (!routed.body.ok()) {
    done(routed.body.status());
    return;
  }
  engine::RawRequest& request = call.requests.front();
  routed.engine.Tokenize(
      {.prompt = std::move(request.prompt), .add_special_tokens = request.add_special_tokens},
      HasLeft(routed), done);
}

void CountMessageTokens(const RoutedRequest& routed) {
  CountTokens(routed, anthropic::ReadMessagesCall(routed.body, routed.model));
}
void CountResponseTokens(const RoutedRequest& routed) {
  CountTokens(routed, responses::ReadResponseCall(routed.body, routed.model));
}

void Detokenize(const RoutedRequest& routed) {
  const auto done =
      TokenizerResponder<std::string>(routed, [](const std::string& text, JsonWriter& json) {
        json.Object([&] { json.Member("prompt", text); });
      });
  std::vector<TokenId> ids = routed.body["tokens"].Required().Or(std::vector<TokenId>());
  const bool skip_special_tokens = routed.body["skip_special_tokens"].Or(false);
  if (!routed.body.ok()) {
    done(routed.body.status());
    return;
  }
  routed.engine.Detokenize(std::move(ids), skip_special_tokens, HasLeft(routed), done);
}

void TokenizerInfo(const RoutedRequest& routed) {
  routed.exchange->Respond(
      JsonResponse([&](JsonWriter& json) { openai::WriteTokenizerInfo(routed.model, json); }));
}

void Embed(const RoutedRequest& routed) {
  auto [request, base64] = openai::ReadEmbeddingCall(routed.body, routed.model.info);
  if (!routed.body.ok()) {
    Refuse(routed, routed.body.status());
    return;
  }
  request.authorization = routed.authorization;
  auto done = [exchange = routed.exchange, base64,
               model_id = http_api::ModelName(request.adapter_id, routed.model.info)](
                  const absl::StatusOr<engine::Embeddings>& result) {
    const auto write = [&](JsonWriter& json) {
      openai::WriteEmbeddings(*result, base64, model_id, json);
    };
    exchange->Respond(result.ok()
                          ? JsonResponse(write)
                          : http_api::ErrorResponse(http_api::Dialect::kOpenAi, result.status()));
  };
  routed.engine.Embed(std::move(request), routed.context, HasLeft(routed), std::move(done));
}

void ChatPage(const RoutedRequest& routed) { routed.exchange->Respond(pages::ChatPage()); }
void OpenApi(const RoutedRequest& routed) { routed.exchange->Respond(pages::OpenApiFile()); }

void ChatTokenize(const RoutedRequest& routed) {
  StartTokenizing(
      routed, openai::ReadChat(routed.body), [](const engine::Tokenized& result, JsonWriter& json) {
        json.Object([&] {
          tgi::WriteTgiTokenized(result, result.tokens.size(), json.Key("tokenize_response"));
          json.Member("templated_text", result.text);
        });
      });
}

net::HttpResponse HealthResponse(const absl::Status& status) {
  if (status.ok()) return {};
  return {.status = 503, .body = R"({"error":"unhealthy","error_type":"healthcheck"})"};
}

void Health(const RoutedRequest& routed) {
  routed.exchange->Respond(HealthResponse(routed.engine.readiness()));
}
void Live(const RoutedRequest& routed) {
  routed.exchange->Respond(HealthResponse(routed.engine.liveness()));
}

void Scrape(const RoutedRequest& routed) {
  routed.exchange->Respond(
      {.body = routed.metrics.Scrape(routed.engine.load(), routed.engine.readiness().ok()),
       .content_type = "text/plain; version=0.0.4; charset=utf-8"});
}

void Info(const RoutedRequest& routed) {
  routed.exchange->Respond(
      JsonResponse([&](JsonWriter& json) { tgi::WriteTgiInfo(routed.model.info, json); }));
}

std::string PercentDecoded(std::string_view text) {
  std::string decoded;
  for (std::string byte; !text.empty(); decoded += byte) {
    const bool is_escape =
        text.size() >= 3 && text.front() == '%' && absl::HexStringToBytes(text.substr(1, 2), &byte);
    if (!is_escape) byte = text.front();
    text.remove_prefix(is_escape ? 3 : 1);
  }
  return decoded;
}

void Model(const RoutedRequest& routed) {
  const std::string name = PercentDecoded(routed.path.substr(kModelPath.size()));
  absl::StatusOr<std::string> adapter = http_api::AdapterOfModel(name, routed.model.info);
  // A path has lost its doubled slashes, and so the first one of a folder's name.
  if (const auto folder = http_api::AdapterOfModel("/" + name, routed.model.info);
      !adapter.ok() && folder.ok()) {
    adapter = folder;
  }
  if (!adapter.ok()) {
    Refuse(routed, adapter.status());
    return;
  }
  routed.exchange->Respond(JsonResponse(
      [&](JsonWriter& json) { openai::WriteOpenAiModel(routed.model, *adapter, json); }));
}

void Models(const RoutedRequest& routed) {
  routed.exchange->Respond(JsonResponse([&](JsonWriter& json) {
    json.Object([&] {
      json.Member("object", "list");
      json.Key("data").List([&] {
        openai::WriteOpenAiModel(routed.model, "", json);
        for (const std::string& id : routed.model.info.limits.adapter_ids) {
          openai::WriteOpenAiModel(routed.model, id, json);
        }
      });
    });
  }));
}

using Use = Route::Use;

constexpr auto kRoutes = std::to_array<Route>({
    {"POST", "/", Generate<tgi::TgiRoute::kRoot>},
    {"POST", "/generate", Generate<tgi::TgiRoute::kGenerate>},
    {"POST", "/generate_stream", Generate<tgi::TgiRoute::kGenerateStream>},
    {"POST", "/invocations", Invocations},
    {"POST", "/tokenize", Tokenize, Use::kTokenizing},
    {"POST", "/chat_tokenize", ChatTokenize, Use::kTokenizing},
    {"POST", "/v1/chat/completions", ChatCompletions},
    {"POST", "/v1/completions", Completions},
    {"POST", "/v1/responses", Responses},
    {"POST", "/v1/responses/input_tokens", CountResponseTokens, Use::kTokenizing},
    {"POST", "/v1/messages", Messages},
    {"POST", "/v1/messages/count_tokens", CountMessageTokens, Use::kTokenizing},
    {"POST", "/v1/embeddings", Embed},
    {"POST", "/detokenize", Detokenize, Use::kTokenizing},
    {"GET", "/tokenizer_info", TokenizerInfo},
    {"GET", "/chat", ChatPage, Use::kPage},
    {"GET", "/openapi.json", OpenApi, Use::kPage},
    {"GET", "/", Health, Use::kMonitoring},
    {"GET", "/health", Health, Use::kMonitoring},
    {"GET", "/ping", Health, Use::kMonitoring},
    {"POST", "/ping", Health, Use::kMonitoring},
    {"GET", "/live", Live, Use::kMonitoring},
    {"GET", "/metrics", Scrape, Use::kMonitoring},
    {"GET", "/info", Info},
    {"GET", "/v1/models", Models},
    {"GET", kModelPath, Model},
});

}  // namespace

std::span<const Route> AllRoutes() { return kRoutes; }

}  // namespace nybble::router
