#include "nybble/client.h"

#include <grpcpp/create_channel.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/random/random.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "nybble/v1/generation.grpc.pb.h"
#include "requests.h"
#include "responses.h"

namespace nybble {
inline namespace sdk {

struct internal::Channel {
  std::string address;
  ClientOptions options;
  absl::Status status;  // Of the address and the options.
  std::shared_ptr<grpc::Channel> grpc;
  std::unique_ptr<v1::Generation::Stub> stub;
};

namespace {

constexpr std::string_view kUnreachable = "no server answers at ";

absl::Status CheckSettings(std::string_view address, const ClientOptions& options) {
  if (absl::StartsWithIgnoreCase(address, "http://") ||
      absl::StartsWithIgnoreCase(address, "https://")) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the address must be the gRPC port's HOST:PORT, such as ", kDefaultAddress, ", not a URL"));
  }
  if (!options.root_certificates.empty() &&
      !absl::StrContains(options.root_certificates, "-----BEGIN")) {
    return absl::InvalidArgumentError(
        "`root_certificates` must be PEM text, such as a file's content");
  }
  if (std::ranges::all_of(options.api_key, absl::ascii_isprint)) return absl::OkStatus();
  return absl::InvalidArgumentError("`api_key` must be printable ASCII");
}

std::shared_ptr<grpc::Channel> Connect(const std::string& address, const ClientOptions& options) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetLoadBalancingPolicyName("round_robin");  // Over the replicas behind one name.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);      // http_proxy is for the web.
  // Between attempts to connect, calls fail at once, so these must be short for retries to work.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  const auto credentials = options.tls || !options.root_certificates.empty()
                               ? grpc::SslCredentials({.pem_root_certs = options.root_certificates,
                                                       .pem_private_key = "",
                                                       .pem_cert_chain = ""})
                               : grpc::InsecureChannelCredentials();
  return grpc::CreateCustomChannel(address, credentials, arguments);
}

// gRPC itself uses RESOURCE_EXHAUSTED for a message that is too large.
absl::Status FromGrpc(const grpc::Status& status, const internal::Channel& channel) {
  const auto code = static_cast<absl::StatusCode>(status.error_code());
  const std::string message = status.error_message();
  if (code == absl::StatusCode::kResourceExhausted &&
      absl::StrContains(message, "larger than max")) {
    return absl::InvalidArgumentError(absl::StrCat("the request is too large: ", message));
  }
  if (code == absl::StatusCode::kUnavailable &&
      channel.grpc->GetState(/*try_to_connect=*/false) == GRPC_CHANNEL_TRANSIENT_FAILURE) {
    return {code, absl::StrCat(kUnreachable, channel.address, ": ", message)};
  }
  return {code, message};
}

// The attempts at one call. Only Cancel is thread-safe.
class Call {
 public:
  Call(std::shared_ptr<const internal::Channel> channel, const CallOptions& options)
      : channel_(std::move(channel)),
        deadline_(std::min(options.deadline, absl::Now() + options.timeout)),
        backoff_(channel_->options.initial_backoff),
        on_stop_(options.stop_token, [this] { Cancel(); }) {}

  v1::Generation::Stub& stub() const { return *channel_->stub; }
  absl::Status Translate(const grpc::Status& status) const { return FromGrpc(status, *channel_); }
  bool cancelled() const { return cancelled_.HasBeenNotified(); }

  grpc::ClientContext* StartAttempt() {
    const absl::MutexLock lock(mutex_);
    context_.emplace();
    if (deadline_ != absl::InfiniteFuture()) context_->set_deadline(absl::ToChronoTime(deadline_));
    const std::string& key = channel_->options.api_key;
    if (!key.empty()) context_->AddMetadata("authorization", "Bearer " + key);
    if (cancelled()) context_->TryCancel();
    return &*context_;
  }

  // Waits and returns true if an attempt that ended with `status` is to be repeated.
  bool AwaitRetry(const absl::Status& status) {
    if (!absl::IsUnavailable(status) && !absl::IsResourceExhausted(status)) return false;
    absl::InsecureBitGen random;
    const absl::Duration longest = std::min(backoff_, channel_->options.max_backoff);
    const absl::Time next = absl::Now() + longest * absl::Uniform(random, 0.5, 1.0);
    if (retries_++ >= channel_->options.max_retries || next >= deadline_) return false;
    backoff_ = 2 * longest;
    cancelled_.WaitForNotificationWithDeadline(next);
    return true;
  }

  void Cancel() {
    const absl::MutexLock lock(mutex_);
    if (!cancelled()) cancelled_.Notify();
    if (context_) context_->TryCancel();
  }

  template <typename Request, typename Reply>
  auto Unary(grpc::Status (v1::Generation::Stub::*method)(grpc::ClientContext*, const Request&,
                                                          Reply*),
             const absl::StatusOr<Request>& request)
      -> absl::StatusOr<decltype(FromMessage(Reply()))> {
    if (!channel_->status.ok()) return channel_->status;
    if (!request.ok()) return request.status();
    while (!cancelled()) {
      Reply reply;
      absl::Status status = Translate((stub().*method)(StartAttempt(), *request, &reply));
      if (status.ok()) return FromMessage(reply);
      if (!AwaitRetry(status)) return status;
    }
    return absl::CancelledError("the call was cancelled");
  }

 private:
  std::shared_ptr<const internal::Channel> channel_;
  absl::Time deadline_;
  absl::Duration backoff_;
  int retries_ = 0;

  absl::Mutex mutex_;
  absl::Notification cancelled_;
  std::optional<grpc::ClientContext> context_;
  std::stop_callback<std::function<void()>> on_stop_;  // Last: it may run at once.
};

}  // namespace

class Stream::Reader {
 public:
  Reader(const std::shared_ptr<const internal::Channel>& channel,
         absl::StatusOr<v1::GenerateRequest> request, const CallOptions& options)
      : call_(channel, options),
        request_(channel->status.ok() ? std::move(request) : channel->status),
        unfinished_choices_(request_.ok() ? std::max(request_->parameters().n(), 1) : 0) {}

  ~Reader() {
    call_.Cancel();
    Finish().IgnoreError();
  }

  void Cancel() { call_.Cancel(); }

  std::optional<absl::StatusOr<Chunk>> Next() {
    if (ended_) return std::nullopt;
    absl::StatusOr<Chunk> chunk = request_.ok() ? Read() : request_.status();
    if (chunk.ok() && chunk->response) --unfinished_choices_;
    ended_ = !chunk.ok() || unfinished_choices_ == 0;
    if (ended_) Finish().IgnoreError();
    return chunk;
  }

 private:
  absl::StatusOr<Chunk> Read() {
    while (!call_.cancelled()) {
      if (reader_ == nullptr)
        reader_ = call_.stub().GenerateStream(call_.StartAttempt(), *request_);
      if (reader_->Read(&message_)) {
        has_tokens_ = true;
        return FromMessage(message_);
      }
      absl::Status status = Finish();
      if (status.ok()) return absl::DataLossError("the stream ended before its last token");
      if (has_tokens_ || !call_.AwaitRetry(status)) return status;
    }
    return absl::CancelledError("the stream was cancelled");
  }

  // gRPC gives the status only after every message has been read.
  absl::Status Finish() {
    if (reader_ == nullptr) return absl::OkStatus();
    while (reader_->Read(&message_)) {
    }
    return call_.Translate(std::exchange(reader_, nullptr)->Finish());
  }

  Call call_;
  absl::StatusOr<v1::GenerateRequest> request_;
  int unfinished_choices_;
  std::unique_ptr<grpc::ClientReader<v1::GenerateStreamResponse>> reader_;
  v1::GenerateStreamResponse message_;
  bool has_tokens_ = false;
  bool ended_ = false;
};

Stream::Stream(std::unique_ptr<Reader> reader) : reader_(std::move(reader)) {}
Stream::Stream(Stream&& other) noexcept = default;
Stream& Stream::operator=(Stream&& other) noexcept = default;
Stream::~Stream() = default;

std::optional<absl::StatusOr<Chunk>> Stream::Next() { return reader_->Next(); }
void Stream::Cancel() { reader_->Cancel(); }

Client::Client(std::string_view address, ClientOptions options) {
  absl::StripAsciiWhitespace(&options.api_key);
  auto channel = std::make_shared<internal::Channel>(std::string(address), std::move(options));
  channel->status = CheckSettings(address, channel->options);
  channel->grpc = Connect(channel->address, channel->options);
  channel->stub = v1::Generation::NewStub(channel->grpc);
  channel_ = std::move(channel);
}

absl::StatusOr<Response> Client::Generate(const Prompt& prompt, const Parameters& parameters,
                                          const CallOptions& options) const {
  return Call(channel_, options)
      .Unary(&v1::Generation::Stub::Generate, MakeGenerateRequest(prompt, parameters));
}

Stream Client::GenerateStream(const Prompt& prompt, const Parameters& parameters,
                              const CallOptions& options) const {
  return Stream(
      std::make_unique<Stream::Reader>(channel_, MakeGenerateRequest(prompt, parameters), options));
}

absl::StatusOr<std::vector<TextScore>> Client::Score(const Prompt& prompt,
                                                     const std::vector<std::string>& continuations,
                                                     const ScoreParameters& parameters,
                                                     const CallOptions& options) const {
  return Call(channel_, options)
      .Unary(&v1::Generation::Stub::Score, MakeScoreRequest(prompt, continuations, parameters));
}

absl::StatusOr<Embeddings> Client::Embed(const std::vector<EmbedInput>& inputs,
                                         const EmbedParameters& parameters,
                                         const CallOptions& options) const {
  return Call(channel_, options)
      .Unary(&v1::Generation::Stub::Embed, MakeEmbedRequest(inputs, parameters));
}

absl::StatusOr<Tokenization> Client::Tokenize(const Prompt& prompt,
                                              const TokenizeParameters& parameters,
                                              const CallOptions& options) const {
  return Call(channel_, options)
      .Unary(&v1::Generation::Stub::Tokenize,
             MakeTokenizeRequest(prompt, parameters.add_special_tokens));
}

absl::StatusOr<std::string> Client::Detokenize(const TokenIds& tokens,
                                               const DetokenizeParameters& parameters,
                                               const CallOptions& options) const {
  return Call(channel_, options)
      .Unary(&v1::Generation::Stub::Detokenize, MakeDetokenizeRequest(tokens, parameters));
}

absl::StatusOr<Info> Client::GetInfo(const CallOptions& options) const {
  return Call(channel_, options)
      .Unary(&v1::Generation::Stub::Info, absl::StatusOr<v1::InfoRequest>(std::in_place));
}

bool IsUnreachable(const absl::Status& error) {
  return absl::IsUnavailable(error) && absl::StartsWith(error.message(), kUnreachable);
}

}  // namespace sdk
}  // namespace nybble
