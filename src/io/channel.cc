// A channel is a SOCK_SEQPACKET socket pair, and a file travels as SCM_RIGHTS.
#include "io/channel.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cstring>

namespace grappe {
namespace {

// A message's header, with room for one descriptor.
struct Envelope {
  explicit Envelope(std::string& text) : bytes{text.data(), text.size()} {
    header.msg_iov = &bytes;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }

  iovec bytes;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};
};

}  // namespace

std::pair<Channel, Channel> Channel::make_pair() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0)
    fail("cannot link to a worker: {}", std::generic_category().message(errno));
  return {Channel(File("channel", ends[0])), Channel(File("channel", ends[1]))};
}

void Channel::send(const Json& body, const File* file) const {
  std::string text = to_text(body);
  Envelope envelope(text);
  if (file != nullptr) {
    cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
    rights->cmsg_len = CMSG_LEN(sizeof(int));
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    const int descriptor = file->descriptor();
    std::memcpy(CMSG_DATA(rights), &descriptor, sizeof descriptor);
  } else {
    envelope.header.msg_controllen = 0;
  }
  while (::sendmsg(socket_.descriptor(), &envelope.header, MSG_NOSIGNAL) < 0 && errno == EINTR) {
  }
}

std::optional<Channel::Message> Channel::receive(double wait_s) {
  pollfd waiting{socket_.descriptor(), POLLIN, 0};
  if (::poll(&waiting, 1, static_cast<int>(wait_s * 1000)) <= 0) return std::nullopt;
  std::string text(kMaxMessageBytes, '\0');
  Envelope envelope(text);
  ssize_t size = 0;
  // If the other end died with messages unread, a reset comes first, and then the messages that it
  // sent.
  do {
    size = ::recvmsg(socket_.descriptor(), &envelope.header, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
  } while (size < 0 && (errno == ECONNRESET || errno == EINTR));
  if (size <= 0) {
    is_closed_ = size == 0 || errno != EAGAIN;
    return std::nullopt;
  }
  text.resize(size);
  Message message{Json::parse(text), std::nullopt};
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header)) {
    int descriptor = -1;
    std::memcpy(&descriptor, CMSG_DATA(rights), sizeof descriptor);
    message.file.emplace("a file from another process", descriptor);
  }
  return message;
}

}  // namespace grappe
