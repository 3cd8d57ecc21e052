// The gRPC and HTTP servers in this process, where a test can move the clock and fail allocations.
#include <arpa/inet.h>
#include <grpc/support/time.h>
#include <grpcpp/alarm.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "nybble/v1/generation.grpc.pb.h"
#include "router/api/grpc/server.h"
#include "router/net/server.h"
#include "router/server/routes.h"
#include "tests/router/scheduler/fake_executor.h"
#include "tests/router/server/failing_allocation.h"

// gRPC reads the time through this pointer, so that tests can replace it.
extern gpr_timespec (*gpr_now_impl)(gpr_clock_type clock);

namespace nybble::router {
namespace {

using namespace std::literals;
using testing::HasSubstr;
using testing::StartsWith;

std::atomic<int64_t> skipped_seconds = 0;

gpr_timespec SkippingNow(gpr_clock_type clock);
const auto real_now = std::exchange(gpr_now_impl, SkippingNow);

gpr_timespec SkippingNow(gpr_clock_type clock) {
  gpr_timespec now = real_now(clock);
  if (clock == GPR_CLOCK_MONOTONIC) now.tv_sec += skipped_seconds;
  return now;
}

// Returns once gRPC has fired the timers that this makes due. Its timer thread sleeps in real time,
// so an alarm that is set beforehand wakes it.
void SkipAhead(std::chrono::seconds time) {
  grpc::CompletionQueue queue;
  grpc::Alarm alarm(&queue, std::chrono::system_clock::now() + 200ms, nullptr);
  skipped_seconds += time.count();
  void* tag = nullptr;
  bool ok = false;
  queue.Next(&tag, &ok);
}

// A blocking TCP connection to a server of this test.
class Socket {
 public:
  explicit Socket(int port) : fd_(socket(AF_INET, SOCK_STREAM, 0)) {
    const sockaddr_in address{
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    EXPECT_EQ(connect(fd_, reinterpret_cast<const sockaddr*>(&address), sizeof(address)), 0);
  }
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;
  ~Socket() { close(fd_); }

  void Send(std::string_view bytes) const { send(fd_, bytes.data(), bytes.size(), MSG_NOSIGNAL); }

  // Gives fewer only if the server hangs up.
  std::string Receive(size_t count) const {
    std::string bytes(count, '\0');
    bytes.resize(count == 0 ? 0
                            : std::max<ssize_t>(recv(fd_, bytes.data(), count, MSG_WAITALL), 0));
    return bytes;
  }

  // Skips HTTP/2 frames up to one with this type and these flags. False if the server hangs up.
  bool AwaitFrame(char type, char flags) const {
    for (std::string head; (head = Receive(9)).size() == 9;) {
      Receive(static_cast<uint8_t>(head[1]) << 8 | static_cast<uint8_t>(head[2]));
      if (head[3] == type && head[4] == flags) return true;
    }
    return false;
  }

 private:
  int fd_;
};

engine::ServerInfo SmallModel() {
  engine::ServerInfo info;
  info.limits.vocab_size = 256;
  info.limits.max_input_tokens = 511;
  info.limits.max_total_tokens = 512;
  info.shards.emplace_back();
  return info;
}

class TransportsTest : public testing::Test {
 protected:
  // The whole response, or nothing if the server hangs up without one.
  std::string Post(std::string_view path, std::string_view body) const {
    const Socket socket(http_->port());
    socket.Send(absl::StrCat("POST ", path, " HTTP/1.1\r\nconnection: close\r\ncontent-length: ",
                             body.size(), "\r\n\r\n", body));
    return socket.Receive(1 << 20);
  }

  std::unique_ptr<v1::Generation::Stub> Connect() const {
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    return v1::Generation::NewStub(grpc::CreateCustomChannel(
        absl::StrCat("127.0.0.1:", grpc_->port()), grpc::InsecureChannelCredentials(), arguments));
  }

  const launch::PortOptions ports_{
      .hostname = "127.0.0.1", .http = {.port = 0}, .max_connections = 8};
  const engine::ServerInfo info_ = SmallModel();
  std::unique_ptr<text::Tokenizer> tokenizer_ = text::Tokenizer::Bytes();
  FakeExecutor executor_{
      {.slots = 2, .open_pages = 32, .max_step_tokens = 514, .max_total_tokens = 512}};
  engine::Accounting accounting_;
  scheduler::Scheduler scheduler_{executor_, {.max_concurrent_requests = 2}};
  engine::Engine engine_{*tokenizer_, scheduler_, accounting_, info_.limits};
  std::unique_ptr<telemetry::Metrics> metrics_ = telemetry::Metrics::Create(512);
  Routes routes_{engine_, *metrics_, info_, engine::ApiKeys(), Routes::Scope::kAll};
  std::unique_ptr<grpc_api::GrpcServer> grpc_ =
      grpc_api::GrpcServer::Start(net::GrpcAddress(ports_), ports_, engine_, info_).value();
  std::unique_ptr<net::HttpServer> http_ =
      net::HttpServer::Start(net::HttpAddress(ports_), ports_, {}, routes_).value();
};

// A blocking client that has stopped reading answers no pings, and gRPC's default is to hang up a
// minute after one.
TEST_F(TransportsTest, AGrpcClientMayPauseForMinutes) {
  constexpr char kSettings = 4;
  constexpr char kPing = 6;
  constexpr char kAcknowledgement = 1;
  const Socket client(grpc_->port());
  const auto answers_a_ping = [&] {
    client.Send("\0\0\x08\6\0\0\0\0\0"s + "any data");
    return client.AwaitFrame(kPing, kAcknowledgement);
  };
  client.Send("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"sv);
  ASSERT_TRUE(client.AwaitFrame(kSettings, 0));
  client.Send("\0\0\0\4\1\0\0\0\0"sv);
  ASSERT_TRUE(answers_a_ping());

  SkipAhead(30s);
  ASSERT_TRUE(client.AwaitFrame(kPing, 0));
  ASSERT_TRUE(answers_a_ping());  // By now the server has started its ping's timer.
  // In steps, because a timer that has fired takes a moment to close the connection.
  for (int step = 0; step < 4; ++step) {
    SkipAhead(2min);
    ASSERT_TRUE(answers_a_ping());
  }
}

TEST_F(TransportsTest, AFailedAllocationFailsOneGrpcCall) {
  const std::unique_ptr<v1::Generation::Stub> stub = Connect();
  v1::GenerateRequest request;
  request.set_inputs(std::string(333, 'a'));
  request.mutable_parameters()->set_max_new_tokens(2);
  request.mutable_parameters()->set_decoder_input_details(true);
  request.mutable_parameters()->set_user(std::string(1001, 'a'));
  v1::GenerateStreamResponse last;
  const auto stream = [&] {
    grpc::ClientContext context;
    const auto reader = stub->GenerateStream(&context, request);
    for (v1::GenerateStreamResponse message; reader->Read(&message);) last = message;
    return reader->Finish().error_code();
  };
  ASSERT_EQ(stream(), grpc::StatusCode::OK);

  // The server copies the request, and writes the last message, into strings with a final NUL.
  for (const size_t bytes : {request.ByteSizeLong(), last.ByteSizeLong()}) {
    FailNextAllocationOf(bytes + 1);
    EXPECT_EQ(stream(), grpc::StatusCode::RESOURCE_EXHAUSTED);
    EXPECT_EQ(stream(), grpc::StatusCode::OK);
  }
}

TEST_F(TransportsTest, AFailedAllocationClosesOneHttpConnection) {
  const Socket bystander(http_->port());
  const std::string path = "/" + std::string(1234, 'a');
  FailNextAllocationOf(path.size() + 1);  // The server's copy of it.
  EXPECT_EQ(Post(path, "{}"), "");
  EXPECT_THAT(Post(path, "{}"), StartsWith("HTTP/1.1 404"));
  bystander.Send("GET /live HTTP/1.1\r\n\r\n");
  EXPECT_EQ(bystander.Receive(12), "HTTP/1.1 200");
}

TEST_F(TransportsTest, ALongPromptNeedsRoomInTgisAnswerOnlyIfThatRepeatsIt) {
  // A stalled client's answer fills the memory. It is dropped once another answer asks for room.
  std::atomic<bool> dropped = false;
  const auto stalled = accounting_.responses.Enter(0, [&](const absl::Status&) { dropped = true; });
  stalled->Update(engine::kMaxResponseBytes - 50'000, engine::Backlog::Clock::now() - 1h);
  const auto generate = [&](std::string_view full_text) {
    return Post("/generate", absl::StrCat(R"({"inputs": ")", std::string(100'000, 'a'),
                                          R"(", "truncate": 8, "max_new_tokens": 1, )",
                                          R"("return_full_text": )", full_text, "}"));
  };
  EXPECT_THAT(generate("false"), HasSubstr("generated_text"));
  EXPECT_FALSE(dropped);
  EXPECT_GT(generate("true").size(), 100'000U);
  EXPECT_TRUE(dropped);
}

}  // namespace
}  // namespace nybble::router
