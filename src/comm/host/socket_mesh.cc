// Runs all handshakes on non-blocking sockets in one poll loop, so a silent client blocks no other.
#include "comm/host/socket_mesh.h"

#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <list>
#include <sstream>

#include <algorithm>
#include "base/error.h"
#include "base/text.h"
#include "comm/host/topology.h"
#include "io/console.h"
#include "io/system.h"

namespace grappe {
namespace {

constexpr int kSecretBytes = 16;

struct Endpoint {
  std::string ip;
  std::string port;
  std::string local_name;     // of its Unix socket
  std::string client_secret;  // what a client must send to this member
  std::string server_secret;  // what this member replies
};

using SocketAddress = std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)>;

SocketAddress address_of(const Endpoint& endpoint) {
  addrinfo hints{};
  hints.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (::getaddrinfo(endpoint.ip.c_str(), endpoint.port.c_str(), &hints, &found) != 0)
    fail("{} is no IP address", endpoint.ip);
  return {found, ::freeaddrinfo};
}

// In the abstract namespace, which leaves no file behind.
sockaddr_un local_address_of(const Endpoint& endpoint) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  endpoint.local_name.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  return address;
}

File make_socket(int family) {
  const int type = family == AF_UNIX ? SOCK_SEQPACKET : SOCK_STREAM;
  File socket("socket", ::socket(family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (socket.descriptor() < 0) fail("cannot make a socket. Raise `ulimit -n`");
  return socket;
}

std::string hello_message(const Endpoint& server, int client) {
  return fmt::format("{}{:08}", server.client_secret, client);
}

// Each member connects to the peers with a lower index, and accepts those with a higher index.
class MeshBuilder {
 public:
  MeshBuilder(const ProcessGroupInfo& group, const std::string& ip)
      : group_(group),
        peers_(peers_of(group)),
        own_{.ip = ip,
             .port = "0",
             .local_name = "grappe-" + random_hex(kSecretBytes),
             .client_secret = random_hex(kSecretBytes),
             .server_secret = random_hex(kSecretBytes)},
        listener_(make_socket(address_of(own_)->ai_family)),
        local_listener_(make_socket(AF_UNIX)) {
    const SocketAddress address = address_of(own_);
    std::array<char, NI_MAXSERV> port{};
    const int listener = listener_.descriptor();
    if (::bind(listener, address->ai_addr, address->ai_addrlen) != 0 ||
        ::listen(listener, SOMAXCONN) != 0 ||
        ::getsockname(listener, address->ai_addr, &address->ai_addrlen) != 0)
      throw_peer_error("cannot listen on " + ip, errno);
    ::getnameinfo(address->ai_addr, address->ai_addrlen, nullptr, 0, port.data(), port.size(),
                  NI_NUMERICSERV);
    own_.port = port.data();
    const sockaddr_un local = local_address_of(own_);
    if (::bind(local_listener_.descriptor(), reinterpret_cast<const sockaddr*>(&local),
               sizeof local) != 0 ||
        ::listen(local_listener_.descriptor(), SOMAXCONN) != 0)
      throw_peer_error("cannot listen on a Unix socket", errno);
  }

  void exchange_endpoints(Rendezvous& rendezvous) {
    const auto key = [&](int index) { return fmt::format("{}.{}", group_.key, index); };
    if (peers_.back() > group_.index) {
      rendezvous.put(key(group_.index),
                     fmt::format("{} {} {} {} {}", own_.ip, own_.port, own_.local_name,
                                 own_.client_secret, own_.server_secret));
    }
    for (const int index : peers_) {
      if (index > group_.index) break;
      Endpoint& endpoint = endpoints_[index];
      std::istringstream(rendezvous.get(key(index), group_.ranks[index])) >> endpoint.ip >>
          endpoint.port >> endpoint.local_name >> endpoint.client_secret >> endpoint.server_secret;
    }
  }

  // A peer may itself still wait for a slow one, so only the network's part has a short deadline.
  std::map<int, PeerSocket> connect(const HostTransportOptions& options) {
    auto next = endpoints_.begin();
    const auto began = std::chrono::steady_clock::now();
    for (; connected_.size() < peers_.size(); poll_once()) {
      while (next != endpoints_.end() && start_connecting(next->first)) ++next;
      const auto waited = std::chrono::steady_clock::now() - began;
      for (const Handshake& link : pending_) {
        const bool is_connecting = link.server && !link.socket.is_local && !link.has_sent_hello;
        if (is_connecting && waited > options.connect_deadline)
          throw_peer_error("no connection with " + endpoints_[*link.server].ip, ETIMEDOUT);
      }
      if (waited < options.deadline) continue;
      const int missing =
          *std::ranges::find_if(peers_, [&](int peer) { return !connected_.contains(peer); });
      throw_peer_error(fmt::format("no connection with its member {}", missing), ETIMEDOUT);
    }
    return std::move(connected_);
  }

 private:
  struct Handshake {
    PeerSocket socket;
    std::optional<int> server{};  // empty for an accepted connection
    bool has_sent_hello = false;
    std::string received{};
  };

  [[noreturn]] void throw_peer_error(const std::string& what, int code) const {
    throw PeerError(fmt::format("cannot form the group {}: {}: {}", group_.key, what,
                                std::generic_category().message(code)));
  }

  // Returns false while the backlog of a Unix socket is full.
  bool start_connecting(int index) {
    const Endpoint& server = endpoints_[index];
    const bool is_local = server.ip == own_.ip;
    const SocketAddress address = address_of(server);
    const sockaddr_un local = local_address_of(server);
    File socket = make_socket(is_local ? AF_UNIX : address->ai_family);
    const int result = is_local
                           ? ::connect(socket.descriptor(),
                                       reinterpret_cast<const sockaddr*>(&local), sizeof local)
                           : ::connect(socket.descriptor(), address->ai_addr, address->ai_addrlen);
    if (result != 0 && errno == EAGAIN) return false;
    if (result != 0 && errno != EINPROGRESS)
      throw_peer_error("no connection with " + server.ip, errno);
    pending_.push_back({{std::move(socket), is_local}, index});
    return true;
  }

  void poll_once() {
    std::vector<pollfd> watched;
    for (const Handshake& each : pending_) {
      const bool must_send_hello = each.server && !each.has_sent_hello;
      watched.push_back(
          {each.socket.file.descriptor(), must_send_hello ? short{POLLOUT} : short{POLLIN}, 0});
    }
    for (const File* listener : {&listener_, &local_listener_})
      watched.push_back({listener->descriptor(), POLLIN, 0});
    ::poll(watched.data(), watched.size(), 100);
    auto result = watched.begin();
    pending_.remove_if([&](Handshake& each) {
      if ((result++)->revents == 0) return false;
      return each.server ? advance_as_client(each) : advance_as_server(each);
    });
    for (const File* listener : {&listener_, &local_listener_}) {
      const int client =
          ::accept4(listener->descriptor(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
      if (client >= 0) pending_.push_back({{File("socket", client), listener == &local_listener_}});
    }
  }

  static bool send_text(const Handshake& link, const std::string& text) {
    return ::send(link.socket.file.descriptor(), text.data(), text.size(), MSG_NOSIGNAL) ==
           std::ssize(text);
  }

  // Reads no more than `size` bytes in total, since a collective's bytes follow. Returns false if
  // the connection is broken.
  static bool receive_up_to(Handshake& link, size_t size) {
    std::string more(size - link.received.size(), '\0');
    const ssize_t count = ::recv(link.socket.file.descriptor(), more.data(), more.size(), 0);
    if (count > 0) link.received += more.substr(0, count);
    if (count == 0) errno = ECONNRESET;
    return count > 0 || errno == EAGAIN || errno == EINTR;
  }

  // These two return whether the handshake is over.
  bool advance_as_client(Handshake& link) {
    const Endpoint& server = endpoints_[*link.server];
    const bool had_sent_hello = link.has_sent_hello;
    link.has_sent_hello = true;
    const bool is_alive = had_sent_hello ? receive_up_to(link, server.server_secret.size())
                                         : send_text(link, hello_message(server, group_.index));
    if (!is_alive) throw_peer_error("no connection with " + server.ip, errno);
    if (link.received.size() < server.server_secret.size()) return false;
    if (link.received != server.server_secret)
      throw_peer_error("an unknown server answers at " + server.ip, EPROTO);
    connected_.emplace(*link.server, std::move(link.socket));
    return true;
  }

  bool advance_as_server(Handshake& link) {
    const size_t size = hello_message(own_, 0).size();
    if (!receive_up_to(link, size)) return true;
    if (link.received.size() < size) return false;
    const auto client = static_cast<int>(
        parse_integer(link.received.substr(own_.client_secret.size())).value_or(0));
    const bool is_later_member =
        client > group_.index && std::ranges::binary_search(peers_, client);
    const bool is_authentic = is_later_member && link.received == hello_message(own_, client);
    if (is_authentic && send_text(link, own_.server_secret))
      connected_.emplace(client, std::move(link.socket));
    return true;
  }

  const ProcessGroupInfo& group_;
  std::vector<int> peers_;
  Endpoint own_;
  File listener_;
  File local_listener_;
  std::map<int, Endpoint> endpoints_;  // of the peers that this member calls
  std::list<Handshake> pending_;
  std::map<int, PeerSocket> connected_;
};

}  // namespace

std::map<int, PeerSocket> connect_mesh(Rendezvous& rendezvous, const ProcessGroupInfo& group,
                                       const HostTransportOptions& options) {
  MeshBuilder builder(group, options.address);
  builder.exchange_endpoints(rendezvous);
  return builder.connect(options);
}

}  // namespace grappe
