#include "router/http/client.h"

#include <algorithm>
#include <climits>
#include <utility>
#include <vector>

namespace nybble::http_server {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;

constexpr size_t kSmallBodyBytes = size_t{16} << 10;  // Parsed in about 0.1 ms.
constexpr int kWorkerThreads = 2;
constexpr int64_t kLeastHeldBytes = int64_t{256} << 20;

class ClientExchange final : public Exchange {
 public:
  ClientExchange(std::weak_ptr<Client> client, ClientPool& pool)
      : client_(std::move(client)), mailbox_(pool.mailbox), pool_(pool) {}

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
    mailbox_->Post([&pool = pool_, task = std::move(task)]() mutable {
      if (pool.workers) pool.workers->Add(std::move(task));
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
  ClientPool& pool_;  // Only for tasks, which run no later than the server.
};

Connection::Clock::time_point LastProgress(const std::shared_ptr<Client>& client) {
  return client->connection().last_progress();
}

}  // namespace

ClientPool::ClientPool(HttpOptions options, std::optional<TlsContext> tls, HttpHandler& handler,
                       asio::io_context& context)
    : options(std::move(options)),
      tls(std::move(tls)),
      handler(handler),
      mailbox(std::make_shared<Mailbox>(context)),
      max_held_bytes(std::max(kLeastHeldBytes, 4 * this->options.payload_limit)),
      queued_kibibytes(static_cast<int>(std::min<size_t>(max_held_bytes >> 10, INT_MAX / 2))),
      workers(std::make_unique<WorkQueue>(kWorkerThreads)) {}

bool ClientPool::DropIdlest() {
  std::shared_ptr<Client> idlest;
  for (const std::shared_ptr<Client>& client : clients) {
    if (!client->connection().waits_for_client()) continue;
    if (idlest == nullptr || LastProgress(client) < LastProgress(idlest)) idlest = client;
  }
  if (idlest != nullptr) idlest->connection().Close();
  return idlest != nullptr;
}

void ClientPool::ShedMemory() {
  if (held_bytes <= max_held_bytes) return;
  // Those that hold less than their share together stay within the limit.
  const size_t share = max_held_bytes / std::max<size_t>(clients.size(), 1);
  std::vector<std::shared_ptr<Client>> large;
  std::ranges::copy_if(clients, std::back_inserter(large), [share](const auto& client) {
    return client->connection().held_bytes() > share;
  });
  std::ranges::sort(large, {}, LastProgress);
  for (size_t i = 0; i + 1 < large.size() && held_bytes > max_held_bytes; ++i) {
    large[i]->connection().Shed();
    large[i]->Account();
  }
}

Client::Client(tcp::socket socket, ClientPool& pool)
    : socket_(std::move(socket)), pool_(pool), connection_(*this, pool.handler, pool.options) {
  error_code ignored;  // A socket that has failed already fails its first read too.
  socket_.non_blocking(true, ignored);
  socket_.set_option(tcp::no_delay(true), ignored);
  socket_.set_option(tcp::socket::keep_alive(true), ignored);
  if (pool.tls) tls_ = pool.tls->Accept(socket_.native_handle());
}

void Client::AwaitInput(asio::socket_base::wait_type kind) {
  socket_.async_wait(kind, [self = shared_from_this()](error_code error) {
    error || !self->socket_.is_open() ? self->connection_.Close() : self->OnInput();
  });
}

void Client::OnInput() {
  const auto [size, state] = ReadSome();
  if (state == State::kEnded) {
    connection_.Close();
    return;
  }
  if (state == State::kGotPlainHttp) {
    tls_.reset();
    connection_.Refuse(400, "This port takes HTTPS, and the request is plain HTTP");
  } else if (size > 0) {
    connection_.Receive({pool_.input.data(), size});
  }
  Account();
  pool_.ShedMemory();
  AwaitInput(state == State::kWantsRoom ? tcp::socket::wait_write : tcp::socket::wait_read);
}

TlsSession::Transfer Client::ReadSome() {
  if (tls_) return tls_->Read(pool_.input);
  error_code error;
  const size_t size = socket_.read_some(asio::buffer(pool_.input), error);
  return {size, error && error != asio::error::would_block ? State::kEnded : State::kOk};
}

TlsSession::Transfer Client::WriteSome(std::string_view bytes) {
  if (tls_) return tls_->Write(bytes);
  error_code error;
  const size_t size = socket_.write_some(asio::buffer(bytes), error);
  return {size, error && error != asio::error::would_block ? State::kEnded : State::kWantsRoom};
}

size_t Client::Write(std::string_view bytes) {
  if (blocked_) return 0;
  const auto [size, state] = WriteSome(bytes);
  if (size == bytes.size()) return size;
  blocked_ = true;
  const bool failed = state != State::kWantsRoom;
  socket_.async_wait(tcp::socket::wait_write, [self = shared_from_this(), failed](error_code e) {
    self->blocked_ = false;
    failed || e ? self->connection_.Close() : self->connection_.Flush();
    self->Account();
  });
  Account();
  pool_.mailbox->Post([&pool = pool_] { pool.ShedMemory(); });
  return size;
}

void Client::Account() {
  const size_t held = connection_.held_bytes();
  pool_.held_bytes += held - std::exchange(accounted_, held);
}

void Client::EndWriting() {
  if (tls_) tls_->EndWriting();
  error_code ignored;
  socket_.shutdown(tcp::socket::shutdown_send, ignored);
}

void Client::Disconnect() {
  error_code ignored;
  socket_.close(ignored);
  Account();
  pool_.clients.erase(shared_from_this());
}

void Client::Dispatch(HttpRequest request) {
  const auto exchange = std::make_shared<ClientExchange>(weak_from_this(), pool_);
  if (request.body.size() <= kSmallBodyBytes) {
    pool_.handler.Handle(std::move(request), exchange);
  } else if (Ticket room =
                 pool_.queued_kibibytes.TryEnter(static_cast<int>(request.body.size() >> 10))) {
    pool_.workers->Add([&handler = pool_.handler, request = std::move(request), exchange,
                        client = weak_from_this(), room = std::move(room)]() mutable {
      if (!client.expired()) handler.Handle(std::move(request), exchange);
    });
  } else {
    exchange->Respond(pool_.handler.Refuse(request.path, 429, kTooManyLargeRequests));
  }
}

}  // namespace nybble::http_server
