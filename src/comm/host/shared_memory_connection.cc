// The socket stays open beside the rings. A byte on it wakes an end that sleeps, and its closing
// reveals a lost peer, so one poll() serves shared memory and TCP alike.
#include "comm/host/shared_memory_connection.h"

#include <sys/mman.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <system_error>
#include <utility>

#include "io/channel.h"

namespace grappe {
namespace {

// What one end writes. The rings follow the headers of both ends.
struct alignas(128) Header {
  std::atomic<uint64_t> sent;      // bytes in all
  std::atomic<uint64_t> received;  // likewise
  std::atomic<bool> wants_waking;  // the other end clears it
};

int64_t memory_bytes(int64_t ring_bytes) {
  return 2 * (static_cast<int64_t>(sizeof(Header)) + ring_bytes);
}

[[noreturn]] void throw_error(int code) { throw std::system_error(code, std::generic_category()); }

class SharedMemoryConnection : public Connection {
 public:
  SharedMemoryConnection(Channel channel, const File& memory, int end, int64_t ring_bytes)
      : channel_(std::move(channel)),
        ring_bytes_(ring_bytes),
        mapping_(::mmap(nullptr, memory_bytes(ring_bytes), PROT_READ | PROT_WRITE, MAP_SHARED,
                        memory.descriptor(), 0)) {
    if (mapping_ == MAP_FAILED) throw_error(errno);
    auto* headers = static_cast<Header*>(mapping_);
    auto* rings = reinterpret_cast<std::byte*>(headers + 2);
    own_ = headers + end;
    peer_ = headers + (1 - end);
    outgoing_ = rings + end * ring_bytes;
    incoming_ = rings + (1 - end) * ring_bytes;
  }
  SharedMemoryConnection(const SharedMemoryConnection&) = delete;
  SharedMemoryConnection& operator=(const SharedMemoryConnection&) = delete;
  ~SharedMemoryConnection() override {
    ::munmap(mapping_, memory_bytes(static_cast<int64_t>(ring_bytes_)));
  }

  size_t transfer(Direction direction, std::span<std::byte> bytes) override {
    const bool sends = direction == Direction::send;
    std::atomic<uint64_t>& position = sends ? own_->sent : own_->received;
    const size_t offset = position % ring_bytes_;
    // A quarter at a time, so that both ends can copy at once.
    const size_t count =
        std::min({bytes.size(), available(direction), ring_bytes_ - offset, ring_bytes_ / 4});
    // What a peer sent before it ended is still good.
    if (is_closed_ && (sends || count == 0)) throw_error(ECONNRESET);
    if (count == 0) return 0;
    if (sends) {
      std::memcpy(outgoing_ + offset, bytes.data(), count);
    } else {
      std::memcpy(bytes.data(), incoming_ + offset, count);
    }
    position += count;
    if (peer_->wants_waking && peer_->wants_waking.exchange(false))
      ::send(socket(), "!", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
    return count;
  }

  // The flag comes first: the peer then either sees it, or has made progress that is seen here.
  std::optional<pollfd> begin_wait(Direction direction) override {
    if (available(direction) > 0) return std::nullopt;
    own_->wants_waking = true;
    if (available(direction) > 0 || is_closed_) return std::nullopt;
    return pollfd{socket(), POLLIN, 0};
  }

  void end_wait() override {
    char byte = 0;
    ssize_t count = 0;
    while ((count = ::recv(socket(), &byte, 1, MSG_DONTWAIT)) > 0) {
    }
    if (count == 0 || (errno != EAGAIN && errno != EINTR)) is_closed_ = true;
  }

 private:
  int socket() const { return channel_.socket().descriptor(); }

  size_t available(Direction direction) const {
    return direction == Direction::send ? ring_bytes_ - (own_->sent - peer_->received)
                                        : peer_->sent - own_->received;
  }

  Channel channel_;
  size_t ring_bytes_;
  void* mapping_;
  Header* own_;
  Header* peer_;
  std::byte* outgoing_;
  std::byte* incoming_;
  bool is_closed_ = false;
};

Channel::Message await_message(Channel& channel, std::chrono::milliseconds timeout) {
  std::optional<Channel::Message> message =
      channel.receive(std::chrono::duration<double>(timeout).count());
  if (!message) throw_error(channel.is_closed() ? ECONNRESET : ETIMEDOUT);
  return std::move(*message);
}

// The reply keeps few descriptors in flight, of which the system allows only so many.
File exchange_memory(Channel& channel, bool allocates, int64_t bytes,
                     std::chrono::milliseconds timeout) {
  if (allocates) {
    File memory = File::in_memory(bytes);
    channel.send("memory", &memory);
    await_message(channel, timeout);
    return memory;
  }
  Channel::Message message = await_message(channel, timeout);
  if (!message.file) throw_error(EMFILE);
  channel.send("received");
  return std::move(*message.file);
}

}  // namespace

std::unique_ptr<Connection> connect_by_shared_memory(File socket, bool allocates,
                                                     int64_t ring_bytes,
                                                     std::chrono::milliseconds timeout) {
  Channel channel(std::move(socket));
  const File memory = exchange_memory(channel, allocates, memory_bytes(ring_bytes), timeout);
  return std::make_unique<SharedMemoryConnection>(std::move(channel), memory, allocates ? 0 : 1,
                                                  ring_bytes);
}

}  // namespace grappe
