#pragma once

#include <optional>
#include <utility>

#include "base/json.h"
#include "io/file.h"

namespace grappe {

constexpr size_t kMaxMessageBytes = 32'000;

// One end of a link between two processes of a machine. Messages arrive whole and in order, also
// when the sender has since been killed, and each can carry an open file.
class Channel {
 public:
  struct Message {
    Json body;
    std::optional<File> file;
  };

  explicit Channel(File socket) : socket_(std::move(socket)) {}
  static std::pair<Channel, Channel> make_pair();

  const File& socket() const { return socket_; }
  // Once receive() has found the other end gone.
  bool is_closed() const { return is_closed_; }

  // From any thread. A message to an end that is gone is dropped.
  void send(const Json& body, const File* file = nullptr) const;
  std::optional<Message> receive(double wait_s);

 private:
  File socket_;
  bool is_closed_ = false;
};

}  // namespace grappe
