// Accepts only a small set of characters, and fills in etcd's default port, 2379.
#include "config/store_url.h"

#include <algorithm>
#include <cctype>

#include "base/text.h"

namespace grappe {
namespace {

bool is_word(std::string_view text, std::string_view punctuation) {
  return !text.empty() && std::ranges::all_of(text, [&](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           punctuation.find(static_cast<char>(letter)) != std::string_view::npos;
  });
}

std::optional<std::string> parse_endpoint(std::string_view text) {
  const size_t colon = text.ends_with(']') ? std::string_view::npos : text.rfind(':');
  const std::string_view host = text.substr(0, colon);
  const std::optional<int64_t> port =
      colon == std::string_view::npos ? 2379 : parse_integer(text.substr(colon + 1));
  const bool is_host = host.starts_with('[') && host.ends_with(']')
                           ? is_word(host.substr(1, host.size() - 2), ":.")
                           : is_word(host, ".-_");
  if (!is_host || !port || *port < 1 || *port > 65535) return std::nullopt;
  return std::string(host) + ":" + std::to_string(*port);
}

}  // namespace

std::optional<StoreAddress> parse_store_url(std::string_view url) {
  StoreAddress address{.uses_tls = url.starts_with("etcds://")};
  const bool has_scheme = address.uses_tls || url.starts_with("etcd://");
  if (url.size() > kMaxStoreUrlBytes || !has_scheme) return std::nullopt;
  url.remove_prefix(url.find("//") + 2);
  while (url.ends_with('/')) url.remove_suffix(1);
  if (const size_t slash = url.find('/'); slash != std::string_view::npos) {
    address.prefix = url.substr(slash);
    if (!is_word(address.prefix, "/.-_")) return std::nullopt;
    url = url.substr(0, slash);
  }
  for (size_t begin = 0; begin <= url.size();) {
    const size_t end = std::min(url.find(',', begin), url.size());
    const std::optional<std::string> endpoint = parse_endpoint(url.substr(begin, end - begin));
    if (!endpoint) return std::nullopt;
    address.endpoints.push_back(*endpoint);
    begin = end + 1;
  }
  return address;
}

}  // namespace grappe
