#include "nybble/client.h"

#include <gmock/gmock.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>

#include <atomic>
#include <ranges>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "nybble/v1/generation.grpc.pb.h"

namespace nybble {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

static_assert(std::ranges::input_range<Stream>);

// Fails its first calls. A stream then has one token, and ends as the test says.
class ScriptedService final : public v1::Generation::Service {
 public:
  int failures = 0;
  grpc::Status failure;
  grpc::Status after_token;
  bool hangs = false;

  std::atomic<int> calls = 0;
  absl::Notification hanging;
  absl::Notification cancelled;

  grpc::Status Generate(grpc::ServerContext* context, const v1::GenerateRequest* request,
                        v1::GenerateResponse* response) override {
    if (++calls <= failures) return failure;
    if (hangs) Hang(*context);
    const auto key = context->client_metadata().find("authorization");
    response->set_generated_text(key == context->client_metadata().end()
                                     ? request->inputs()
                                     : std::string(key->second.begin(), key->second.end()));
    return grpc::Status::OK;
  }

  grpc::Status GenerateStream(grpc::ServerContext* context, const v1::GenerateRequest* /*request*/,
                              grpc::ServerWriter<v1::GenerateStreamResponse>* writer) override {
    if (++calls <= failures) return failure;
    v1::GenerateStreamResponse message;
    message.set_text("a");
    writer->Write(message);
    if (hangs) Hang(*context);
    if (!after_token.ok()) return after_token;
    message.set_text("b");
    message.mutable_details()->set_finish_reason(v1::FINISH_REASON_LENGTH);
    writer->Write(message);
    return grpc::Status::OK;
  }

  grpc::Status Info(grpc::ServerContext* /*context*/, const v1::InfoRequest* /*request*/,
                    v1::InfoResponse* response) override {
    response->add_adapter_ids("sql");
    return grpc::Status::OK;
  }

 private:
  void Hang(const grpc::ServerContext& context) {
    hanging.Notify();
    while (!context.IsCancelled()) absl::SleepFor(absl::Milliseconds(1));
    cancelled.Notify();
  }
};

class ClientTest : public testing::Test {
 protected:
  Client Connect(ClientOptions options = {.max_retries = 3,
                                          .initial_backoff = absl::Milliseconds(1)}) const {
    return Client(absl::StrCat("127.0.0.1:", port_), std::move(options));
  }

  void FailFirst(int calls, grpc::StatusCode code, const std::string& message = "scripted") {
    service_.calls = 0;
    service_.failures = calls;
    service_.failure = {code, message};
  }

  // The text of each chunk, or the code of an error.
  static std::vector<std::string> Items(Stream stream) {
    std::vector<std::string> items;
    for (const absl::StatusOr<Chunk>& chunk : stream) {
      items.push_back(chunk.ok() ? chunk->text : absl::StatusCodeToString(chunk.status().code()));
    }
    return items;
  }

  ScriptedService service_;
  int port_ = 0;
  std::unique_ptr<grpc::Server> server_ =
      grpc::ServerBuilder()
          .AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port_)
          .RegisterService(&service_)
          .BuildAndStart();
};

TEST_F(ClientTest, RetriesWhileTheServerIsUnavailableOrOverloaded) {
  for (const grpc::StatusCode code : {grpc::UNAVAILABLE, grpc::RESOURCE_EXHAUSTED}) {
    FailFirst(3, code);
    EXPECT_EQ(Connect().Generate("x")->text, "x");
    FailFirst(3, code);
    EXPECT_THAT(Items(Connect().GenerateStream("x")), ElementsAre("a", "b"));
    FailFirst(4, code);
    EXPECT_EQ(Connect().Generate("x").status(),
              absl::Status(static_cast<StatusCode>(code), "scripted"));
    EXPECT_EQ(service_.calls, 4);
  }
}

TEST_F(ClientTest, RetriesNothingElse) {
  FailFirst(1, grpc::INTERNAL);
  EXPECT_THAT(Items(Connect().GenerateStream("x")), ElementsAre("INTERNAL"));
  FailFirst(1, grpc::RESOURCE_EXHAUSTED, "Received message larger than max (9 vs. 8)");
  EXPECT_EQ(Connect().Generate("x").status().code(), StatusCode::kInvalidArgument);
}

TEST_F(ClientTest, NeverRetriesAfterAToken) {
  service_.after_token = {grpc::UNAVAILABLE, "lost"};
  EXPECT_THAT(Items(Connect().GenerateStream("x")), ElementsAre("a", "UNAVAILABLE"));
  EXPECT_EQ(service_.calls, 1);
}

TEST_F(ClientTest, DoesNotWaitForARetryThatWouldComeAfterTheDeadline) {
  FailFirst(1, grpc::RESOURCE_EXHAUSTED);
  const Client client = Connect({.initial_backoff = absl::Hours(4), .max_backoff = absl::Hours(4)});
  EXPECT_EQ(client.Generate("x", {}, {.timeout = absl::Hours(1)}).status().code(),
            StatusCode::kResourceExhausted);
}

TEST_F(ClientTest, ADeadlineEndsACall) {
  service_.hangs = true;
  EXPECT_EQ(Connect().Generate("x", {}, {.timeout = absl::Milliseconds(50)}).status().code(),
            StatusCode::kDeadlineExceeded);
  EXPECT_THAT(Items(Connect().GenerateStream("x", {}, {.deadline = absl::UnixEpoch()})),
              ElementsAre("DEADLINE_EXCEEDED"));
}

TEST_F(ClientTest, LeavingAStreamCancelsIt) {
  service_.hangs = true;
  for (const absl::StatusOr<Chunk>& chunk : Connect().GenerateStream("x")) {
    if (chunk.ok()) break;
  }
  EXPECT_TRUE(service_.cancelled.WaitForNotificationWithTimeout(absl::Minutes(1)));
}

TEST_F(ClientTest, AnotherThreadCancelsAStream) {
  service_.hangs = true;
  Stream stream = Connect().GenerateStream("x");
  EXPECT_EQ((*stream.Next())->text, "a");
  const std::jthread other([&stream] { stream.Cancel(); });
  EXPECT_EQ(stream.Next()->status().code(), StatusCode::kCancelled);
  EXPECT_FALSE(stream.Next().has_value());
}

TEST_F(ClientTest, AStopTokenEndsACallAndTheWaitForARetry) {
  service_.hangs = true;
  std::jthread calling([this](const std::stop_token& stop) {
    EXPECT_EQ(Connect().Generate("x", {}, {.stop_token = stop}).status().code(),
              StatusCode::kCancelled);
  });
  service_.hanging.WaitForNotification();
  calling = {};
  service_.cancelled.WaitForNotification();

  FailFirst(1, grpc::UNAVAILABLE);
  const std::jthread waiting([this](const std::stop_token& stop) {
    const Client client =
        Connect({.initial_backoff = absl::Hours(4), .max_backoff = absl::Hours(4)});
    EXPECT_EQ(client.Generate("x", {}, {.stop_token = stop}).status().code(),
              StatusCode::kCancelled);
  });
  while (service_.calls == 0) absl::SleepFor(absl::Milliseconds(1));
}

TEST_F(ClientTest, SendsTheKey) {
  EXPECT_EQ(Connect({.api_key = "sesame\n"}).Generate("x")->text, "Bearer sesame");
}

TEST_F(ClientTest, ListsTheAdapters) {
  EXPECT_THAT(Connect().GetInfo().value().adapter_ids, ElementsAre("sql"));
}

TEST_F(ClientTest, NamesWhatItCannotSend) {
  EXPECT_THAT(Connect().Generate("\xff").status().message(), HasSubstr("`inputs` is not valid"));
  EXPECT_THAT(Connect().Generate("x", {.stop = {"\xc3"}}).status().message(), HasSubstr("`stop`"));
  EXPECT_THAT(Connect({.api_key = "a\nb"}).GetInfo().status().message(), HasSubstr("`api_key`"));
  EXPECT_THAT(Client("http://127.0.0.1:1").GetInfo().status().message(), HasSubstr("not a URL"));
  EXPECT_EQ(service_.calls, 0);
}

}  // namespace
}  // namespace nybble
