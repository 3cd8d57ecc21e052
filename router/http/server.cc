#include "router/http/server.h"

#include <array>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <chrono>
#include <list>
#include <mutex>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "router/api/work_queue.h"
#include "router/http/connection.h"

namespace nybble {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;
using Task = Exchange::Task;

constexpr size_t kSmallBodyBytes = size_t{16} << 10;  // Parsed in about 0.1 ms.
constexpr int kWorkerThreads = 2;
constexpr auto kTickInterval = std::chrono::seconds(1);
constexpr auto kShutdownTickInterval = std::chrono::milliseconds(10);
constexpr int kShutdownTicks = 50;

// Carries tasks to the server's thread, which wakes once for all the tokens of a step. Exchanges
// share it, because they may outlive the server.
class Mailbox {
 public:
  explicit Mailbox(asio::io_context& context) : context_(&context) {}

  void Post(Task task) {
    const std::scoped_lock lock(mutex_);
    if (context_ == nullptr) return;
    if (tasks_.empty()) asio::post(*context_, [this] { RunAll(); });
    tasks_.push_back(std::move(task));
  }

  void RunAll() {
    std::vector<Task> tasks;
    {
      const std::scoped_lock lock(mutex_);
      tasks.swap(tasks_);
    }
    for (Task& task : tasks) std::move(task)();
  }

  void Close() {
    const std::scoped_lock lock(mutex_);
    context_ = nullptr;
  }

 private:
  std::mutex mutex_;
  asio::io_context* context_;
  std::vector<Task> tasks_;
};

class Client;

// What the clients share. It belongs to the server's thread.
struct Shared {
  HttpOptions options;
  HttpHandler& handler;
  std::shared_ptr<Mailbox> mailbox;
  std::unique_ptr<WorkQueue> workers = std::make_unique<WorkQueue>(kWorkerThreads);
  std::set<std::shared_ptr<Client>> clients;
  std::array<char, size_t{64} << 10> input{};  // So an idle connection needs no buffer.
};

// Joins a Connection to its socket.
class Client final : public Connection::Host, public std::enable_shared_from_this<Client> {
 public:
  Client(tcp::socket socket, Shared& shared)
      : socket_(std::move(socket)),
        shared_(shared),
        connection_(*this, shared.handler, shared.options) {
    error_code ignored;  // A socket that has failed already fails its first read too.
    socket_.non_blocking(true, ignored);
    socket_.set_option(tcp::no_delay(true), ignored);
    socket_.set_option(tcp::socket::keep_alive(true), ignored);
  }

  Connection& connection() { return connection_; }

  void AwaitInput() {
    socket_.async_wait(tcp::socket::wait_read, [self = shared_from_this()](error_code error) {
      auto& input = self->shared_.input;
      const size_t size = error ? 0 : self->socket_.read_some(asio::buffer(input), error);
      if (error && error != asio::error::would_block) {
        self->connection_.Close();
        return;
      }
      self->connection_.Receive({input.data(), size});
      self->AwaitInput();
    });
  }

  size_t Write(std::string_view bytes) override {
    if (blocked_) return 0;
    error_code error;
    const size_t size = socket_.write_some(asio::buffer(bytes), error);
    if (size == bytes.size()) return size;
    blocked_ = true;
    const bool failed = error && error != asio::error::would_block;
    socket_.async_wait(tcp::socket::wait_write, [self = shared_from_this(), failed](error_code e) {
      self->blocked_ = false;
      failed || e ? self->connection_.Close() : self->connection_.Flush();
    });
    return size;
  }

  void EndWriting() override {
    error_code ignored;
    socket_.shutdown(tcp::socket::shutdown_send, ignored);
  }

  void Disconnect() override {
    error_code ignored;
    socket_.close(ignored);
    shared_.clients.erase(shared_from_this());
  }

  void Dispatch(HttpRequest request) override;

 private:
  tcp::socket socket_;
  Shared& shared_;
  Connection connection_;
  bool blocked_ = false;  // Waits for room to write.
};

class ClientExchange final : public Exchange {
 public:
  ClientExchange(std::weak_ptr<Client> client, Shared& shared)
      : client_(std::move(client)), mailbox_(shared.mailbox), shared_(shared) {}

  void Respond(HttpResponse response) override {
    Post([response = std::move(response)](Connection& connection) mutable {
      connection.Respond(std::move(response));
    });
  }

  void RespondWithEvents(HttpHeaders headers, EventSource source) override {
    Post(
        [headers = std::move(headers), source = std::move(source)](Connection& connection) mutable {
          connection.RespondWithEvents(std::move(headers), std::move(source));
        });
  }

  void Wake() override {
    Post([](Connection& connection) { connection.Flush(); });
  }

  void OnLeave(Task task) override {
    mailbox_->Post([weak = client_, task = std::move(task)]() mutable {
      const std::shared_ptr<Client> client = weak.lock();
      client ? client->connection().OnLeave(std::move(task)) : std::move(task)();
    });
  }

  void Offload(Task task) override {
    mailbox_->Post([&shared = shared_, task = std::move(task)]() mutable {
      if (shared.workers) shared.workers->Add(std::move(task));
    });
  }

 private:
  void Post(auto action) {
    mailbox_->Post([weak = client_, action = std::move(action)]() mutable {
      if (const std::shared_ptr<Client> client = weak.lock()) action(client->connection());
    });
  }

  std::weak_ptr<Client> client_;
  std::shared_ptr<Mailbox> mailbox_;
  Shared& shared_;  // Only for tasks, which run no later than the server.
};

void Client::Dispatch(HttpRequest request) {
  const bool small = request.body.size() <= kSmallBodyBytes;
  Task task = [&handler = shared_.handler, request = std::move(request), client = weak_from_this(),
               exchange = std::make_shared<ClientExchange>(weak_from_this(), shared_)]() mutable {
    if (!client.expired()) handler.Handle(std::move(request), exchange);
  };
  small ? std::move(task)() : shared_.workers->Add(std::move(task));
}

class Server final : public HttpServer {
 public:
  Server(const std::vector<Listener>& listeners, HttpOptions options, HttpHandler& handler)
      : shared_{std::move(options), handler, std::make_shared<Mailbox>(context_)},
        port_(listeners.front().port) {
    for (const Listener& listener : listeners) {
      Accept(acceptors_.emplace_back(context_, listener.family == AF_INET ? tcp::v4() : tcp::v6(),
                                     listener.fd));
    }
    Tick();
    thread_ = std::thread([this] { context_.run(); });
  }

  ~Server() override {
    asio::post(context_, [this] {
      acceptors_.clear();
      paused_.clear();
      timer_.cancel();
    });
    thread_.join();
    shared_.workers = nullptr;
    shared_.mailbox->Close();
    shared_.mailbox->RunAll();
  }

  int port() const override { return port_; }

 private:
  void Accept(tcp::acceptor& acceptor) {
    acceptor.async_accept([this, &acceptor](error_code error, tcp::socket socket) {
      if (acceptors_.empty()) return;
      if (error) {
        LOG_EVERY_N_SEC(WARNING, 60) << "Cannot accept an HTTP connection: " << error.message();
        paused_.push_back(&acceptor);  // Out of descriptors, it would fail again at once.
        return;
      }
      const auto client = std::make_shared<Client>(std::move(socket), shared_);
      shared_.clients.insert(client);
      client->AwaitInput();
      Accept(acceptor);
    });
  }

  void ForEachConnection(void (Connection::*action)()) {
    for (const auto& client : std::vector(shared_.clients.begin(), shared_.clients.end())) {
      (client->connection().*action)();
    }
  }

  void Tick() {
    if (acceptors_.empty()) {
      Drain(kShutdownTicks);
      return;
    }
    for (tcp::acceptor* acceptor : std::exchange(paused_, {})) Accept(*acceptor);
    ForEachConnection(&Connection::Tick);
    timer_.expires_after(kTickInterval);
    timer_.async_wait([this](error_code /*cancelled*/) { Tick(); });
  }

  // The thread ends when nothing is left to wait for.
  void Drain(int ticks_left) {
    ForEachConnection(ticks_left > 0 ? &Connection::CloseWhenIdle : &Connection::Close);
    if (shared_.clients.empty()) return;
    timer_.expires_after(kShutdownTickInterval);
    timer_.async_wait([this, ticks_left](error_code /*never*/) { Drain(ticks_left - 1); });
  }

  asio::io_context context_{1};
  Shared shared_;
  int port_;
  std::list<tcp::acceptor> acceptors_;  // Empty once stopping.
  std::vector<tcp::acceptor*> paused_;
  asio::steady_timer timer_{context_};
  std::thread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const ListenAddress& address,
                                                              HttpOptions options,
                                                              HttpHandler& handler) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<Listener> listeners, Listen(address));
  return std::make_unique<Server>(listeners, std::move(options), handler);
}

}  // namespace nybble
