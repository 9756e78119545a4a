// Passes JSON messages, each optionally with an open file, between two processes of one machine.
#pragma once

#include <optional>
#include <utility>

#include "base/json.h"
#include "io/file.h"

namespace grappe {

constexpr size_t kMaxMessageBytes = 32'000;

// One end of the link. Messages arrive whole and in order, even if the sender has since been
// killed.
class Channel {
 public:
  struct Message {
    Json body;
    std::optional<File> file;
  };

  explicit Channel(File socket) : socket_(std::move(socket)) {}
  static std::pair<Channel, Channel> make_pair();

  const File& socket() const { return socket_; }
  // True once receive() has found the other end gone.
  bool is_closed() const { return is_closed_; }

  // Any thread may call. The message is dropped if the other end is gone.
  void send(const Json& body, const File* file = nullptr) const;
  // Returns nullopt if no message comes within `wait_s`, or if the other end is gone.
  std::optional<Message> receive(double wait_s);

 private:
  File socket_;
  bool is_closed_ = false;
};

}  // namespace grappe
