// A connection over a non-blocking TCP socket.
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <system_error>
#include <utility>

#include "comm/host/connection.h"

namespace grappe {
namespace {

class TcpConnection : public Connection {
 public:
  explicit TcpConnection(File socket) : socket_(std::move(socket)) {
    const int on = 1;
    ::setsockopt(socket_.descriptor(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  }

  size_t transfer(Direction direction, std::span<std::byte> bytes) override {
    const ssize_t count =
        direction == Direction::send
            ? ::send(socket_.descriptor(), bytes.data(), bytes.size(), MSG_NOSIGNAL)
            : ::recv(socket_.descriptor(), bytes.data(), bytes.size(), 0);
    if (count > 0) return count;
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return 0;
    throw std::system_error(count == 0 ? ECONNRESET : errno, std::generic_category());
  }

  std::optional<pollfd> begin_wait(Direction direction) override {
    return pollfd{socket_.descriptor(),
                  direction == Direction::send ? short{POLLOUT} : short{POLLIN}, 0};
  }

 private:
  File socket_;
};

}  // namespace

std::unique_ptr<Connection> connect_by_tcp(File socket) {
  return std::make_unique<TcpConnection>(std::move(socket));
}

}  // namespace grappe
