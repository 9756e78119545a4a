// Built on cpp-httplib, with a thread for each connection and a signature check before any route.
#include "cluster/snapshots/peer_server.h"

#include <httplib.h>

#include <future>
#include <list>

#include "base/json.h"
#include "base/text.h"
#include "checkpoint/snapshot_seal.h"
#include "cluster/snapshots/rendezvous_store.h"
#include "cluster/snapshots/signature.h"
#include "io/access.h"

namespace grappe {
namespace {

using httplib::Request;
using httplib::Response;

constexpr size_t kMaxRequestBytes = 16'000'000;
constexpr int64_t kPieceBytes = 256 << 10;

// A request may wait for another, so a pool of any fixed size could fill up and never drain.
class ThreadPerTask : public httplib::TaskQueue {
 public:
  // It is void in cpp-httplib 0.11, and bool in later versions.
  using Enqueued = decltype(std::declval<httplib::TaskQueue&>().enqueue({}));

  Enqueued enqueue(std::function<void()> task) override {
    std::erase_if(running_, [](const std::future<void>& future) {
      return future.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
    try {
      running_.push_back(std::async(std::launch::async, task));
    } catch (const std::system_error&) {
      task();  // no thread could be started
    }
    return static_cast<Enqueued>(true);
  }
  void shutdown() override { running_.clear(); }

 private:
  std::list<std::future<void>> running_;
};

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
  Routes(const std::string& secret, SnapshotStore& snapshot_store, PeerClient& peers,
         WriteShard write_shard)
      : snapshot_store_(snapshot_store), peers_(peers), write_shard_(std::move(write_shard)) {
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
    server_.Post("/shard", handler(&Routes::write_shard));
    server_.Get("/snapshots", handler(&Routes::list_snapshots));
  }
  Routes(const Routes&) = delete;
  Routes& operator=(const Routes&) = delete;

  ~Routes() {
    is_closing_ = true;
    rendezvous_.close();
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

  void rendezvous_put(const Request& request, Response& /*response*/) {
    rendezvous_.put(number_in(request, "generation"), request.get_param_value("key"), request.body);
  }

  void rendezvous_get(const Request& request, Response& response) {
    const int64_t generation = number_in(request, "generation");
    const std::string key = request.get_param_value("key");
    const std::string owner = request.get_param_value("owner");
    RendezvousStore::Fetch fetch;
    if (owner != address_) fetch = [&] { return peers_.look_up(owner, generation, key, owner); };
    if (const std::optional<std::string> value = rendezvous_.get(generation, key, fetch))
      return response.set_content(*value, "application/octet-stream");
    response.status = 204;
  }

  void write_shard(const Request& request, Response& response) {
    const ShardOrder order{name_in(request), number_in(request, "generation"), request.body};
    const std::shared_ptr<const File> snapshot = snapshot_store_.find(order.name);
    if (!snapshot || !write_shard_) fail("that it holds no such copy");
    const int64_t bytes = write_shard_(order, snapshot);
    if (sealed_step(*snapshot) != order.name.set.step) fail("that the copy has changed");
    response.set_content(std::to_string(bytes), "text/plain");
  }

  void fetch_snapshot(const Request& request, Response& /*response*/) {
    const SnapshotPartId name = name_in(request);
    const int64_t bytes = number_in(request, "bytes");
    File snapshot = File::in_memory(bytes);
    peers_.read_snapshot(
        request.body, name, {0, bytes}, [&](std::string_view piece) { snapshot.write(piece); },
        [this] { return is_closing_.load(); });
    snapshot_store_.add(name, held_for_long(std::move(snapshot)));
  }

  void list_snapshots(const Request& /*request*/, Response& response) {
    Json snapshots = Json::object();
    for (const auto& [name, bytes] : snapshot_store_.list()) snapshots[to_word(name)] = bytes;
    response.set_content(
        to_text({{"is_saving", snapshot_store_.is_saving()}, {"snapshots", snapshots}}),
        "application/json");
  }

  void serve_snapshot(const Request& request, Response& response) {
    const SnapshotPartId name = name_in(request);
    const std::shared_ptr<const File> snapshot = snapshot_store_.find(name);
    const int64_t begin = number_in(request, "offset");
    const int64_t bytes = number_in(request, "bytes");
    if (!snapshot || bytes > snapshot->size() - begin) fail("that it holds no such copy");
    if (bytes == 0) return;
    response.set_content_provider(
        bytes, "application/octet-stream",
        [snapshot, begin, step = name.set.step](size_t offset, size_t left,
                                                httplib::DataSink& sink) {
          const std::string piece =
              snapshot->read_text_at(begin + static_cast<int64_t>(offset),
                                     std::min(kPieceBytes, static_cast<int64_t>(left)));
          // The seal is checked after the read, since the memory may be reused at any time.
          return sealed_step(*snapshot) == step && sink.write(piece.data(), piece.size());
        });
  }

  SnapshotStore& snapshot_store_;
  PeerClient& peers_;
  std::atomic<bool> is_closing_ = false;
  WriteShard write_shard_;
  RendezvousStore rendezvous_;
  int socket_ = -1;
  std::string address_;
  httplib::Server server_;
  std::jthread listener_;
};

PeerServer::PeerServer(const std::string& secret, const NetworkInterface& interface,
                       SnapshotStore& snapshot_store, PeerClient& peers, WriteShard write_shard)
    : routes_(std::make_unique<Routes>(secret, snapshot_store, peers, std::move(write_shard))),
      address_(routes_->listen(interface)) {}

PeerServer::~PeerServer() = default;

}  // namespace grappe
