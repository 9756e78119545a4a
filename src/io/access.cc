// A connection's user comes from the kernel, through sock_diag or its tables in /proc/net.
#include "io/access.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <grp.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <openssl/crypto.h>
#include <pwd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <set>
#include <sstream>

namespace grappe {
namespace {

std::vector<gid_t> groups_of(uid_t user) {
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 16384> text{};
  ::getpwuid_r(user, &entry, text.data(), text.size(), &found);
  std::vector<gid_t> groups(1024);
  int count = static_cast<int>(groups.size());
  if (found == nullptr || ::getgrouplist(entry.pw_name, entry.pw_gid, groups.data(), &count) < 0)
    return {};
  groups.resize(count);
  return groups;
}

// Finds one established socket by its addresses. Reading all tables takes a busy server 20 ms.
std::optional<uid_t> user_by_sock_diag(const SocketAddress& from, const SocketAddress& to) {
  struct {
    nlmsghdr header;
    inet_diag_req_v2 request;
  } question{};
  question.header = {sizeof question, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, 0, 0};
  const int family = from.address.find(':') == std::string::npos ? AF_INET : AF_INET6;
  question.request.sdiag_family = family;
  question.request.sdiag_protocol = IPPROTO_TCP;
  inet_diag_sockid& id = question.request.id;
  id.idiag_sport = htons(from.port);
  id.idiag_dport = htons(to.port);
  id.idiag_cookie[0] = id.idiag_cookie[1] = INET_DIAG_NOCOOKIE;
  if (::inet_pton(family, from.address.c_str(), id.idiag_src) != 1 ||
      ::inet_pton(family, to.address.c_str(), id.idiag_dst) != 1)
    return std::nullopt;
  struct {
    nlmsghdr header;
    inet_diag_msg socket;
  } answer{};
  const int link = ::socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
  if (link < 0) return std::nullopt;
  const bool is_answered = ::send(link, &question, sizeof question, 0) > 0 &&
                           ::recv(link, &answer, sizeof answer, MSG_DONTWAIT) == sizeof answer;
  ::close(link);
  if (!is_answered || answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY ||
      answer.socket.idiag_state != TCP_ESTABLISHED)
    return std::nullopt;
  return answer.socket.idiag_uid;
}

}  // namespace

bool names_loopback(std::string host) {
  if (host.starts_with('[')) host = host.substr(1, host.find(']') - 1);
  in_addr address{};
  return host == "localhost" || host == "::1" ||
         (::inet_pton(AF_INET, host.c_str(), &address) == 1 && host.starts_with("127."));
}

bool is_for_loopback(const std::string& host) {
  return host.empty() ||
         names_loopback(host.starts_with('[') ? host : host.substr(0, host.find(':')));
}

void set_exclusive_port(int socket) {
  const int on = 1;
  ::setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
}

bool matches_secret(std::string_view given, std::string_view secret) {
  return given.size() == secret.size() &&
         CRYPTO_memcmp(given.data(), secret.data(), secret.size()) == 0;
}

// Sandboxes such as gVisor have only the tables. Loopback has many addresses, so several users may
// have a socket between the same two ports.
std::optional<uid_t> user_of_connection(const SocketAddress& client, const SocketAddress& server) {
  if (const auto user = user_by_sock_diag(client, server)) return user;
  constexpr std::string_view kEstablished = "01";
  std::set<uid_t> users;
  for (const char* table : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    std::ifstream lines(table);
    for (std::string line; std::getline(lines, line);) {
      std::istringstream words(line);
      std::string skipped;
      std::string from;
      std::string to;
      std::string state;
      uid_t user = 0;
      if (!(words >> skipped >> from >> to >> state >> skipped >> skipped >> skipped >> user))
        continue;
      if (state == kEstablished && from.ends_with(fmt::format(":{:04X}", client.port)) &&
          to.ends_with(fmt::format(":{:04X}", server.port)))
        users.insert(user);
    }
  }
  return users.size() == 1 ? std::optional(*users.begin()) : std::nullopt;
}

bool may_read(std::optional<uid_t> user, const Path& file) {
  if (user == 0 || user == ::geteuid()) return true;
  const std::vector<gid_t> groups = user ? groups_of(*user) : std::vector<gid_t>();
  std::error_code absent;
  Path path = std::filesystem::canonical(file, absent);
  // The file must be readable, and each folder above it searchable.
  for (mode_t wanted = S_IROTH;; wanted = S_IXOTH, path = path.parent_path()) {
    struct stat status {};
    if (::stat(path.c_str(), &status) != 0) return false;
    int shift = 0;  // from the bits for others to those that apply to this user
    if (user == status.st_uid) {
      shift = 6;
    } else if (std::ranges::count(groups, status.st_gid) > 0) {
      shift = 3;
    }
    if ((status.st_mode & (wanted << shift)) == 0) return false;
    if (!path.has_relative_path()) return true;
  }
}

}  // namespace grappe
