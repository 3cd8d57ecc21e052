// The sockets of an HTTP server's clients. All of it belongs to the server's thread.
#ifndef NYBBLE_ROUTER_HTTP_CLIENT_H_
#define NYBBLE_ROUTER_HTTP_CLIENT_H_

#include <array>
#include <boost/asio/ip/tcp.hpp>
#include <memory>
#include <optional>
#include <set>

#include "router/api/work_queue.h"
#include "router/http/connection.h"
#include "router/http/mailbox.h"
#include "router/scheduler/admission_gate.h"
#include "router/tls.h"

namespace nybble::http_server {

class Client;

struct ClientPool {
  ClientPool(HttpOptions options, std::optional<TlsContext> tls, HttpHandler& handler,
             boost::asio::io_context& context);

  // Closes the connection that has kept the server waiting for longest. False if none does.
  bool DropIdlest();

  // Past `max_held_bytes`, drops the buffers of the clients that have stalled for longest.
  void ShedMemory();

  HttpOptions options;
  std::optional<TlsContext> tls;
  HttpHandler& handler;
  std::shared_ptr<Mailbox> mailbox;

  size_t max_held_bytes;  // Of requests that are arriving, and responses that are leaving.
  size_t held_bytes = 0;
  AdmissionGate queued_kibibytes;  // Of bodies that wait for a worker.
  std::unique_ptr<WorkQueue> workers;

  std::set<std::shared_ptr<Client>> clients;
  std::array<char, size_t{64} << 10> input{};  // So an idle connection needs no buffer.
};

// Joins a Connection to its socket.
class Client final : public Connection::Host, public std::enable_shared_from_this<Client> {
 public:
  Client(boost::asio::ip::tcp::socket socket, ClientPool& pool);

  Connection& connection() { return connection_; }

  void AwaitInput(boost::asio::socket_base::wait_type kind = boost::asio::socket_base::wait_read);

  // Brings the pool's `held_bytes` up to date.
  void Account();

  size_t Write(std::string_view bytes) override;
  void EndWriting() override;
  void Disconnect() override;
  void Dispatch(HttpRequest request) override;

 private:
  using State = TlsSession::State;

  void OnInput();
  TlsSession::Transfer ReadSome();
  TlsSession::Transfer WriteSome(std::string_view bytes);

  boost::asio::ip::tcp::socket socket_;
  std::optional<TlsSession> tls_;
  ClientPool& pool_;
  Connection connection_;
  size_t accounted_ = 0;
  bool blocked_ = false;  // Waits for room to write.
};

}  // namespace nybble::http_server

#endif  // NYBBLE_ROUTER_HTTP_CLIENT_H_
