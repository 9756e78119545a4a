// What servers need to decide whom they answer: on loopback by the user, and elsewhere by a secret.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "io/file.h"

namespace grappe {

bool names_loopback(std::string host);
// For a request's Host header. It guards against DNS rebinding, in which a web site points a name
// of its own at 127.0.0.1.
bool is_for_loopback(const std::string& host);
// The HTTP library's default, SO_REUSEPORT, would let a second process get some of the requests.
void set_exclusive_port(int socket);

// Compares in constant time, so that the timing does not reveal how much of `given` is right.
bool matches_secret(std::string_view given, std::string_view secret);

struct SocketAddress {
  std::string address;
  int port = 0;
};

// The user whose process has made that connection on this machine; nullopt if that is unknown or
// ambiguous.
std::optional<uid_t> user_of_connection(const SocketAddress& client, const SocketAddress& server);

// Judges by the owners and modes of the file and of the folders above it. An unknown user (nullopt)
// has only the permissions for "others".
bool may_read(std::optional<uid_t> user, const Path& file);

}  // namespace grappe
