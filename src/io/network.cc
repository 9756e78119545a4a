// Gets the kernel's choice of route by connecting a UDP socket and reading its local address.
#include "io/network.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <array>
#include <memory>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "io/file.h"

namespace grappe {
namespace {

// Returns "" if the address is neither IPv4 nor IPv6.
std::string ip_of(const sockaddr* address) {
  if (address == nullptr || (address->sa_family != AF_INET && address->sa_family != AF_INET6))
    return "";
  std::array<char, NI_MAXHOST> text{};
  const socklen_t size = address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  ::getnameinfo(address, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

// Lists the interfaces that are up, with IPv4 addresses first and without link-local ones.
std::vector<NetworkInterface> all_interfaces() {
  ifaddrs* list = nullptr;
  if (::getifaddrs(&list) != 0) fail("cannot list this machine's network interfaces");
  const std::unique_ptr<ifaddrs, decltype(&::freeifaddrs)> owner(list, ::freeifaddrs);
  std::vector<NetworkInterface> found;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    const std::string ip = ip_of(entry->ifa_addr);
    if ((entry->ifa_flags & IFF_UP) != 0 && !ip.empty() && !ip.starts_with("fe80:"))
      found.push_back({entry->ifa_name, ip});
  }
  return found;
}

std::vector<std::string> source_ips(const std::string& endpoint) {
  std::string host = endpoint.substr(0, endpoint.rfind(':'));
  if (host.starts_with('[')) host = host.substr(1, host.size() - 2);
  addrinfo hints{};
  hints.ai_socktype = SOCK_DGRAM;
  addrinfo* list = nullptr;
  if (::getaddrinfo(host.c_str(), "9", &hints, &list) != 0) return {};
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owner(list, ::freeaddrinfo);
  std::vector<std::string> ips;
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    const File probe("socket", ::socket(entry->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    sockaddr_storage storage{};
    auto* own = reinterpret_cast<sockaddr*>(&storage);
    socklen_t size = sizeof storage;
    if (::connect(probe.descriptor(), entry->ai_addr, entry->ai_addrlen) == 0 &&
        ::getsockname(probe.descriptor(), own, &size) == 0)
      ips.push_back(ip_of(own));
  }
  return ips;
}

}  // namespace

std::string NetworkInterface::with_port(int port) const {
  return ip.find(':') == std::string::npos ? fmt::format("{}:{}", ip, port)
                                           : fmt::format("[{}]:{}", ip, port);
}

NetworkInterface find_interface(const std::string& wanted) {
  std::vector<std::string> known;
  for (const NetworkInterface& interface : all_interfaces()) {
    if (interface.name == wanted || interface.ip == wanted) return interface;
    known.push_back(interface.describe());
  }
  reject("cluster.interface is {}, and this machine has no such interface that is up. It has: {}",
         wanted, join(known, ", "));
}

std::optional<NetworkInterface> interface_towards(std::span<const std::string> endpoints) {
  const std::vector<NetworkInterface> interfaces = all_interfaces();
  for (const std::string& endpoint : endpoints) {
    for (const std::string& ip : source_ips(endpoint)) {
      for (const NetworkInterface& interface : interfaces) {
        if (interface.ip == ip && !interface.is_loopback()) return interface;
      }
    }
  }
  return std::nullopt;
}

}  // namespace grappe
