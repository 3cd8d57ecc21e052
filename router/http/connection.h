// The HTTP/1.1 protocol on one socket.
#ifndef NYBBLE_ROUTER_HTTP_CONNECTION_H_
#define NYBBLE_ROUTER_HTTP_CONNECTION_H_

#include <chrono>
#include <cstddef>
#include <string>
#include <string_view>

#include "common/options.h"
#include "router/http/exchange.h"
#include "router/http/request_reader.h"

namespace nybble {

// Takes one request at a time. It reads all the while, so it notices when the client leaves. It
// never blocks, and belongs to the server's thread.
class Connection {
 public:
  // What it needs of the server.
  class Host {
   public:
    // Returns how many bytes the socket took. If that is not all, Flush follows once there is room,
    // or Close after a failure.
    virtual size_t Write(std::string_view bytes) = 0;
    virtual void EndWriting() = 0;
    virtual void Disconnect() = 0;
    virtual void Dispatch(HttpRequest request) = 0;

   protected:
    ~Host() = default;
  };

  // The arguments must outlive this object.
  Connection(Host& host, HttpHandler& handler, const HttpOptions& options);

  void Receive(std::string_view bytes);

  // Sends what it can, and carries on from there.
  void Flush();

  // Called about once a second, for time-outs and keep-alives.
  void Tick();

  void Close();
  void CloseWhenIdle();  // Otherwise, takes no further request.

  // These serve the Exchange of the request in progress.
  void Respond(HttpResponse response);
  void RespondWithEvents(HttpHeaders headers, EventSource source);
  void OnLeave(Exchange::Task task);

 private:
  using Clock = std::chrono::steady_clock;

  enum class State {
    kReading,
    kAwaitingResponse,
    kSending,    // The rest of the response is in `output_`, or comes from `source_`.
    kLingering,  // Discards input: closing with some unread would destroy the response on its way.
    kClosed,
  };

  void ReadRequest();
  void StartResponse(int status, HttpHeaders headers);
  void Refuse(int status, std::string_view message);
  void AppendChunk(std::string_view bytes);
  void PullEvents();
  void FinishResponse();

  Host& host_;
  HttpHandler& handler_;
  const HttpOptions& options_;

  State state_ = State::kReading;
  RequestReader reader_;
  Framing framing_;
  HttpHeaders cors_headers_;
  EventSource source_;
  Exchange::Task on_leave_;

  std::string output_;
  size_t written_ = 0;
  Clock::time_point last_progress_ = Clock::now();
};

}  // namespace nybble

#endif  // NYBBLE_ROUTER_HTTP_CONNECTION_H_
