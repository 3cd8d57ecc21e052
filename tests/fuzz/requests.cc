// The input is a route's number and a body or, after a first byte past the routes, raw HTTP. That
// byte sets the size of the pieces in which it arrives.

#include <array>
#include <cstdint>
#include <future>
#include <memory>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include "absl/log/check.h"
#include "absl/log/globals.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/openssl_at_exit.h"
#include "router/net/request_reader.h"
#include "router/server/routes.h"
#include "tests/router/scheduler/fake_executor.h"

namespace nybble {
namespace {

constexpr auto kPaths = std::to_array(
    {"/generate", "/generate_stream", "/invocations", "/tokenize", "/chat_tokenize",
     "/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/responses/input_tokens",
     "/v1/messages", "/v1/messages/count_tokens", "/v1/embeddings", "/detokenize"});
constexpr int kContext = 48;

// Checks that a request gets exactly one answer, in JSON.
class Answer final : public net::Exchange {
 public:
  void Respond(net::HttpResponse response) override {
    CHECK(response.body.empty() || response.content_type != "application/json" ||
          nlohmann::json::accept(response.body));
    source_.set_value(nullptr);
  }
  void RespondWithEvents(net::HttpHeaders /*headers*/, net::EventSource source) override {
    source_.set_value(std::move(source));
  }
  void Wake() override {}
  void OnLeave(Task task) override { on_leave_ = std::move(task); }
  bool has_left() const override { return false; }

  void Await() {
    net::EventSource source = answered_.get();
    for (bool more = source != nullptr; more; std::this_thread::yield()) {
      std::string events;
      more = source(events);
      for (std::string_view line : absl::StrSplit(events, '\n')) {
        CHECK(!absl::ConsumePrefix(&line, "data: ") || line == "[DONE]" ||
              nlohmann::json::accept(line));
      }
    }
    on_leave_ = nullptr;
  }

 private:
  std::promise<net::EventSource> source_;
  std::future<net::EventSource> answered_ = source_.get_future();
  Task on_leave_;
};

struct Server {
  void Serve(net::HttpRequest request) {
    const auto answer = std::make_shared<Answer>();
    routes.Handle(std::move(request), answer);
    answer->Await();
  }

  std::unique_ptr<text::Tokenizer> tokenizer = text::Tokenizer::Bytes();
  engine::RequestLimits limits{.vocab_size = 256,
                               .max_input_tokens = kContext - 1,
                               .max_total_tokens = kContext,
                               .adapter_ids = {"a"}};
  FakeExecutor executor{
      {.slots = 4, .open_pages = 4, .max_step_tokens = 600, .max_total_tokens = kContext}};
  engine::Accounting accounting;
  scheduler::Scheduler scheduler{executor, {.max_concurrent_requests = 8}};
  engine::Engine engine{
      *tokenizer,
      scheduler,
      accounting,
      limits,
      {jinja::Template::Parse("{% for m in messages %}{{ m.content }}{% endfor %}").value(), {}}};
  std::unique_ptr<telemetry::Metrics> metrics = telemetry::Metrics::Create(kContext);
  router::Routes routes{engine,
                        *metrics,
                        {.limits = limits, .shards = {{}}},
                        engine::ApiKeys(),
                        router::Routes::Scope::kAll};
};

void ReadInPieces(std::string_view bytes, size_t piece, Server& server) {
  net::RequestReader reader(/*max_body_bytes=*/1000);
  for (size_t at = 0; at < bytes.size(); at += piece) {
    reader.Append(bytes.substr(at, piece));
    net::RequestReader::Progress progress = reader.Parse();
    for (; progress == net::RequestReader::Progress::kComplete; progress = reader.Parse()) {
      server.Serve(std::move(reader.request()));
    }
    if (progress == net::RequestReader::Progress::kRefused) return;
  }
}

}  // namespace
}  // namespace nybble

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kWarning);
  nybble::KeepOpenSslAtExit();
  static nybble::Server server;
  if (size == 0) return 0;
  const std::string_view rest(reinterpret_cast<const char*>(data + 1), size - 1);
  if (data[0] < nybble::kPaths.size()) {
    server.Serve({.method = "POST", .path = nybble::kPaths[data[0]], .body = std::string(rest)});
  } else {
    nybble::ReadInPieces(rest, data[0] - nybble::kPaths.size() + 1, server);
  }
  return 0;
}
