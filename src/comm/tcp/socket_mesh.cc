#include "comm/tcp/socket_mesh.h"

#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>

#include <list>
#include <sstream>

#include "base/error.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "io/console.h"
#include "io/system.h"

namespace grappe {
namespace {

constexpr int kPasswordBytes = 16;

struct Contact {
  std::string ip;
  std::string port;
  std::string password;  // that callers show
  std::string answer;    // that it shows them
};

using SocketAddress = std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)>;

SocketAddress address_of(const Contact& contact) {
  addrinfo hints{};
  hints.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (::getaddrinfo(contact.ip.c_str(), contact.port.c_str(), &hints, &found) != 0)
    fail("{} is no IP address", contact.ip);
  return {found, ::freeaddrinfo};
}

File socket_for(const addrinfo& address) {
  File socket("socket", ::socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (socket.descriptor() < 0) fail("cannot make a socket. Raise `ulimit -n`");
  return socket;
}

std::string greeting(const Contact& callee, int caller) {
  return fmt::format("{}{:08}", callee.password, caller);
}

// Each member calls those before it, whose kernels accept at once, and then answers those after it.
class MeshBuilder {
 public:
  MeshBuilder(const Membership& group, const std::string& ip)
      : group_(group),
        own_{ip, "0", random_hex(kPasswordBytes), random_hex(kPasswordBytes)},
        listener_(socket_for(*address_of(own_))) {
    const SocketAddress address = address_of(own_);
    std::array<char, NI_MAXSERV> port{};
    const int listener = listener_.descriptor();
    if (::bind(listener, address->ai_addr, address->ai_addrlen) != 0 ||
        ::listen(listener, SOMAXCONN) != 0 ||
        ::getsockname(listener, address->ai_addr, &address->ai_addrlen) != 0)
      give_up("cannot listen on " + ip, errno);
    ::getnameinfo(address->ai_addr, address->ai_addrlen, nullptr, 0, port.data(), port.size(),
                  NI_NUMERICSERV);
    own_.port = port.data();
  }

  void meet(Rendezvous& rendezvous) {
    const auto key = [&](int index) { return fmt::format("{}.{}", group_.key, index); };
    rendezvous.put(key(group_.index),
                   fmt::format("{} {} {} {}", own_.ip, own_.port, own_.password, own_.answer));
    for (int index = 0; index < std::ssize(group_.ranks); ++index) {
      Contact& contact = contacts_.emplace_back();
      std::istringstream(rendezvous.get(key(index))) >> contact.ip >> contact.port >>
          contact.password >> contact.answer;
    }
  }

  std::map<int, File> connect(std::chrono::milliseconds timeout) {
    for (int index = 0; index < group_.index; ++index) call(index);
    const double wait_s = std::chrono::duration<double>(timeout).count();
    for (const Stopwatch waited; connected_.size() + 1 < contacts_.size(); turn()) {
      if (waited.seconds() < wait_s) continue;
      int missing = 0;
      while (missing == group_.index || connected_.contains(missing)) ++missing;
      give_up("no connection with " + contacts_[missing].ip, ETIMEDOUT);
    }
    return std::move(connected_);
  }

 private:
  struct Pending {
    File socket;
    std::optional<int> callee{};  // nothing where the other end has called
    bool has_greeted = false;
    std::string heard{};
  };

  [[noreturn]] void give_up(const std::string& what, int code) const {
    throw PeerError(fmt::format("cannot form the group {}: {}: {}", group_.key, what,
                                std::generic_category().message(code)));
  }

  void call(int index) {
    const SocketAddress address = address_of(contacts_[index]);
    File socket = socket_for(*address);
    if (::connect(socket.descriptor(), address->ai_addr, address->ai_addrlen) != 0 &&
        errno != EINPROGRESS)
      give_up("no connection with " + contacts_[index].ip, errno);
    pending_.push_back({std::move(socket), index});
  }

  void turn() {
    std::vector<pollfd> watched = {{listener_.descriptor(), POLLIN, 0}};
    for (const Pending& each : pending_) {
      const bool is_to_greet = each.callee && !each.has_greeted;
      watched.push_back(
          {each.socket.descriptor(), is_to_greet ? short{POLLOUT} : short{POLLIN}, 0});
    }
    ::poll(watched.data(), watched.size(), 100);
    auto result = watched.begin();
    pending_.remove_if([&](Pending& each) {
      return (++result)->revents != 0 &&
             (each.callee ? go_on_calling(each) : go_on_answering(each));
    });
    const int caller =
        ::accept4(listener_.descriptor(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (caller >= 0) pending_.push_back({File("socket", caller)});
  }

  static bool say(const Pending& link, const std::string& text) {
    return ::send(link.socket.descriptor(), text.data(), text.size(), MSG_NOSIGNAL) ==
           std::ssize(text);
  }

  // Never more than `size` in all, since a collective's bytes follow. False once the link is
  // broken.
  static bool hear(Pending& link, size_t size) {
    std::string more(size - link.heard.size(), '\0');
    const ssize_t count = ::recv(link.socket.descriptor(), more.data(), more.size(), 0);
    if (count > 0) link.heard += more.substr(0, count);
    if (count == 0) errno = ECONNRESET;
    return count > 0 || errno == EAGAIN || errno == EINTR;
  }

  // These two return whether the handshake is over.
  bool go_on_calling(Pending& link) {
    const Contact& callee = contacts_[*link.callee];
    if (!(std::exchange(link.has_greeted, true) ? hear(link, callee.answer.size())
                                                : say(link, greeting(callee, group_.index))))
      give_up("no connection with " + callee.ip, errno);
    if (link.heard.size() < callee.answer.size()) return false;
    if (link.heard != callee.answer) give_up("a stranger answers at " + callee.ip, EPROTO);
    connected_.emplace(*link.callee, std::move(link.socket));
    return true;
  }

  bool go_on_answering(Pending& link) {
    const size_t size = greeting(own_, 0).size();
    if (!hear(link, size)) return true;
    if (link.heard.size() < size) return false;
    const auto caller =
        static_cast<int>(parse_integer(link.heard.substr(own_.password.size())).value_or(0));
    if (caller > group_.index && caller < std::ssize(contacts_) &&
        link.heard == greeting(own_, caller) && say(link, own_.answer))
      connected_.emplace(caller, std::move(link.socket));
    return true;
  }

  const Membership& group_;
  Contact own_;
  File listener_;
  std::vector<Contact> contacts_;
  std::list<Pending> pending_;
  std::map<int, File> connected_;
};

}  // namespace

std::map<int, File> connect_mesh(Rendezvous& rendezvous, const Membership& group,
                                 const std::string& ip, std::chrono::milliseconds timeout) {
  MeshBuilder builder(group, ip);
  builder.meet(rendezvous);
  return builder.connect(timeout);
}

}  // namespace grappe
