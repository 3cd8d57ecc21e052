// Calls a Nybble server over gRPC.
//
//   nybble::Client client("localhost:50051");
//   absl::StatusOr<nybble::Response> response = client.Generate("Hello", {.max_new_tokens = 20});
#ifndef NYBBLE_CLIENT_H_
#define NYBBLE_CLIENT_H_

#include <cstddef>
#include <iterator>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "nybble/types.h"

namespace nybble {
inline namespace sdk {

namespace internal {
struct Channel;
}  // namespace internal

inline constexpr const char* kDefaultAddress = "127.0.0.1:50051";

struct ClientOptions {
  std::string api_key{};

  // A call is repeated while the server is unavailable or overloaded, but never once a token has
  // arrived. The wait doubles each time up to the maximum, and is cut by up to half at random.
  int max_retries = 5;
  absl::Duration initial_backoff = absl::Milliseconds(250);
  absl::Duration max_backoff = absl::Seconds(8);

  // For a server with TLS. Its certificate is checked against the system's authorities, or against
  // the PEM text of `root_certificates`, which implies `tls`.
  bool tls = false;
  std::string root_certificates{};
};

struct CallOptions {
  // Both cover the whole call, retries and all of a stream included. The earlier one counts.
  absl::Duration timeout = absl::InfiniteDuration();
  absl::Time deadline = absl::InfiniteFuture();

  std::stop_token stop_token{};  // A request to stop ends the call with CANCELLED.
};

// An answer as it is generated. Destroying it early cancels the generation. If the call fails, the
// last item is the error.
//
//   for (const absl::StatusOr<nybble::Chunk>& chunk : client.GenerateStream("Hello")) ...
class Stream {
 public:
  class Iterator {
   public:
    using value_type = absl::StatusOr<Chunk>;
    using difference_type = std::ptrdiff_t;

    explicit Iterator(Stream& stream) : stream_(&stream), item_(stream.Next()) {}

    const value_type& operator*() const { return *item_; }
    bool operator==(std::default_sentinel_t /*end*/) const { return !item_.has_value(); }
    void operator++(int) { ++*this; }
    Iterator& operator++() {
      item_ = stream_->Next();
      return *this;
    }

   private:
    Stream* stream_;
    std::optional<value_type> item_;
  };

  Stream(Stream&& other) noexcept;
  Stream& operator=(Stream&& other) noexcept;
  ~Stream();

  // Waits for the next item. Nothing comes after the last chunk or an error.
  std::optional<absl::StatusOr<Chunk>> Next();

  // The next item is CANCELLED. This alone may be called while another thread reads.
  void Cancel();

  Iterator begin() { return Iterator(*this); }
  static std::default_sentinel_t end() { return {}; }

 private:
  friend class Client;
  class Reader;

  explicit Stream(std::unique_ptr<Reader> reader);

  std::unique_ptr<Reader> reader_;
};

// Thread-safe. Copies and streams share one connection, and keep it open.
//
// Errors have the codes that generation.proto lists, DEADLINE_EXCEEDED or CANCELLED.
class Client {
 public:
  // `address` is HOST:PORT or any gRPC target. The first call connects.
  explicit Client(std::string_view address = kDefaultAddress, ClientOptions options = {});

  absl::StatusOr<Response> Generate(const Prompt& prompt, const Parameters& parameters = {},
                                    const CallOptions& options = {}) const;

  // The request is sent when the first item is asked for.
  [[nodiscard]] Stream GenerateStream(const Prompt& prompt, const Parameters& parameters = {},
                                      const CallOptions& options = {}) const;

  // One score for each continuation of the prompt or, without any, one for the prompt itself.
  absl::StatusOr<std::vector<TextScore>> Score(const Prompt& prompt,
                                               const std::vector<std::string>& continuations = {},
                                               const ScoreParameters& parameters = {},
                                               const CallOptions& options = {}) const;

  // Needs an embedding model.
  absl::StatusOr<Embeddings> Embed(const std::vector<EmbedInput>& inputs,
                                   const EmbedParameters& parameters = {},
                                   const CallOptions& options = {}) const;

  // Takes text or a chat.
  absl::StatusOr<Tokenization> Tokenize(const Prompt& prompt,
                                        const TokenizeParameters& parameters = {},
                                        const CallOptions& options = {}) const;

  absl::StatusOr<std::string> Detokenize(const TokenIds& tokens,
                                         const DetokenizeParameters& parameters = {},
                                         const CallOptions& options = {}) const;

  absl::StatusOr<Info> GetInfo(const CallOptions& options = {}) const;

 private:
  std::shared_ptr<const internal::Channel> channel_;
};

// Whether a call failed because nothing answers at the address.
bool IsUnreachable(const absl::Status& error);

}  // namespace sdk
}  // namespace nybble

#endif  // NYBBLE_CLIENT_H_
