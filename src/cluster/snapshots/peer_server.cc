// Built on cpp-httplib, with a thread for each connection and a signature check before any route.
#include "cluster/snapshots/peer_server.h"

#include <httplib.h>
#include <openssl/crypto.h>

#include <future>
#include <list>

#include "base/json.h"
#include "base/text.h"
#include "cluster/snapshots/signature.h"

namespace grappe {
namespace {

using httplib::Request;
using httplib::Response;

constexpr size_t kMaxRequestBytes = 16'000'000;
constexpr int64_t kPieceBytes = 256 << 10;

// A request may wait for another, so a pool of any fixed size could fill up and never drain.
class ThreadPerTask : public httplib::TaskQueue {
 public:
  void enqueue(std::function<void()> task) override {
    std::erase_if(running_, [](const std::future<void>& future) {
      return future.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
    try {
      running_.push_back(std::async(std::launch::async, task));
    } catch (const std::system_error&) {
      task();  // no thread could be started
    }
  }
  void shutdown() override { running_.clear(); }

 private:
  std::list<std::future<void>> running_;
};

// Compares in constant time, so that the timing does not reveal how much of `given` is right.
bool matches_secret(std::string_view given, std::string_view secret) {
  return given.size() == secret.size() &&
         CRYPTO_memcmp(given.data(), secret.data(), secret.size()) == 0;
}

int64_t number_in(const Request& request, const char* key) {
  const std::optional<int64_t> value = parse_integer(request.get_param_value(key));
  if (!value || *value < 0) fail("{} is no number", key);
  return *value;
}

SnapshotPartId name_in(const Request& request) {
  const std::optional<SnapshotPartId> name =
      parse_snapshot_part_id(request.get_param_value("name"));
  if (!name) fail("that is no name of a copy");
  return *name;
}

}  // namespace

class PeerServer::Routes {
 public:
  Routes(const std::string& secret, SnapshotStore& snapshot_store, PeerClient& peers)
      : snapshot_store_(snapshot_store), peers_(peers) {
    server_.new_task_queue = [] { return new ThreadPerTask; };
    server_.set_tcp_nodelay(true)
        .set_keep_alive_max_count(std::numeric_limits<size_t>::max())
        .set_keep_alive_timeout(2)
        .set_payload_max_length(kMaxRequestBytes)
        .set_socket_options([this](int socket) { socket_ = socket; });
    server_.set_pre_routing_handler([this, secret](const Request& request, Response& response) {
      if (matches_secret(request.get_header_value("Authorization"),
                         authorization_for(secret, address_))) {
        response.set_header(kProofHeader,
                            proof_of(secret, address_, request.get_header_value(kNonceHeader)));
        return httplib::Server::HandlerResponse::Unhandled;
      }
      response.status = 403;
      response.set_content("that the request is not of its run", "text/plain");
      return httplib::Server::HandlerResponse::Handled;
    });
    server_.Post("/ping", handler(&Routes::ping));
    server_.Post("/rendezvous", handler(&Routes::rendezvous_put));
    server_.Get("/rendezvous", handler(&Routes::rendezvous_get));
    server_.Post("/copy", handler(&Routes::fetch_snapshot));
    server_.Get("/copy", handler(&Routes::serve_snapshot));
    server_.Get("/snapshots", handler(&Routes::list_snapshots));
  }
  Routes(const Routes&) = delete;
  Routes& operator=(const Routes&) = delete;

  ~Routes() {
    is_closing_ = true;
    posted_.notify_all();
    server_.stop();
  }

  // Returns its address.
  std::string listen(const NetworkInterface& interface) {
    const int port = server_.bind_to_any_port(interface.ip);
    if (port < 0) fail("cannot listen on the interface {}", interface.describe());
    address_ = interface.with_port(port);
    // httplib's listen backlog is five, and each caller beyond that would lose a second.
    ::listen(socket_, SOMAXCONN);
    listener_ = std::jthread([this] { server_.listen_after_bind(); });
    while (!server_.is_running()) std::this_thread::yield();  // or stop() would do nothing
    return address_;
  }

 private:
  httplib::Server::Handler handler(void (Routes::*route)(const Request&, Response&)) {
    return [this, route](const Request& request, Response& response) {
      try {
        (this->*route)(request, response);
      } catch (const std::exception& error) {
        response.status = 409;
        response.set_content(error.what(), "text/plain");
      }
    };
  }

  void ping(const Request& request, Response& /*response*/) {
    if (!request.body.empty()) peers_.ping(request.body, "");
  }

  // The rendezvous store holds only the newest generation's entries.
  void reset_rendezvous_to(int64_t generation) {
    if (generation < generation_) fail("the generation has ended");
    if (generation == generation_) return;
    generation_ = generation;
    rendezvous_.clear();
    posted_.notify_all();
  }

  void rendezvous_put(const Request& request, Response& /*response*/) {
    const std::scoped_lock lock(mutex_);
    reset_rendezvous_to(number_in(request, "generation"));
    rendezvous_[request.get_param_value("key")] = request.body;
    posted_.notify_all();
  }

  void rendezvous_get(const Request& request, Response& response) {
    const int64_t generation = number_in(request, "generation");
    const std::string key = request.get_param_value("key");
    std::unique_lock lock(mutex_);
    reset_rendezvous_to(generation);
    posted_.wait_for(lock, std::chrono::milliseconds(500), [&] {
      return is_closing_ || generation != generation_ || rendezvous_.contains(key);
    });
    reset_rendezvous_to(generation);
    if (const auto found = rendezvous_.find(key); found != rendezvous_.end())
      return response.set_content(found->second, "application/octet-stream");
    response.status = 204;
  }

  void fetch_snapshot(const Request& request, Response& /*response*/) {
    const SnapshotPartId name = name_in(request);
    const int64_t bytes = number_in(request, "bytes");
    File snapshot = File::in_memory(bytes);
    peers_.read_snapshot(
        request.body, name, {0, bytes}, [&](std::string_view piece) { snapshot.write(piece); },
        [this] { return is_closing_.load(); });
    snapshot_store_.add(name, std::move(snapshot));
  }

  void list_snapshots(const Request& /*request*/, Response& response) {
    Json snapshots = Json::object();
    for (const auto& [name, bytes] : snapshot_store_.list()) snapshots[to_word(name)] = bytes;
    response.set_content(
        to_text({{"is_saving", snapshot_store_.is_saving()}, {"snapshots", snapshots}}),
        "application/json");
  }

  void serve_snapshot(const Request& request, Response& response) {
    const std::shared_ptr<const File> snapshot = snapshot_store_.find(name_in(request));
    const int64_t begin = number_in(request, "offset");
    const int64_t bytes = number_in(request, "bytes");
    if (!snapshot || bytes > snapshot->size() - begin) fail("that it holds no such copy");
    if (bytes == 0) return;
    response.set_content_provider(
        bytes, "application/octet-stream",
        [snapshot, begin](size_t offset, size_t left, httplib::DataSink& sink) {
          const std::string piece =
              snapshot->read_text_at(begin + static_cast<int64_t>(offset),
                                     std::min(kPieceBytes, static_cast<int64_t>(left)));
          return sink.write(piece.data(), piece.size());
        });
  }

  SnapshotStore& snapshot_store_;
  PeerClient& peers_;
  std::atomic<bool> is_closing_ = false;
  std::mutex mutex_;  // guards the rendezvous store
  std::condition_variable posted_;
  int64_t generation_ = 0;
  std::map<std::string, std::string> rendezvous_;
  int socket_ = -1;
  std::string address_;
  httplib::Server server_;
  std::jthread listener_;
};

PeerServer::PeerServer(const std::string& secret, const NetworkInterface& interface,
                       SnapshotStore& snapshot_store, PeerClient& peers)
    : routes_(std::make_unique<Routes>(secret, snapshot_store, peers)),
      address_(routes_->listen(interface)) {}

PeerServer::~PeerServer() = default;

}  // namespace grappe
