// The one HTTP client, for the model hub, buckets, etcd and other agents.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "io/file.h"

namespace grappe {

// Signs a request with AWS Signature Version 4.
struct AwsSignature {
  std::string region;
  std::string key_id;
  std::string secret;
};

struct HttpRequest {
  std::string url{};
  std::optional<std::string> body{};  // POST; without it, GET
  bool is_head = false;
  std::vector<std::string> headers{};
  std::string bearer_token{};  // sent to the URL's own host only, not to where it redirects
  int64_t first_byte = 0;
  double silence_s = 10;  // after which it fails
  // Takes the body of a 2xx response piece by piece, in place of HttpResponse::body.
  std::function<void(long status, std::string_view)> on_body{};
  // Asked a few dozen times a second. Ends the request with status 0.
  std::function<bool()> is_cancelled{};
  // "Name: value". A 2xx response without it is a failure, before any of its body is taken.
  std::string required_header{};
  std::string method{};                      // in place of POST or GET
  std::optional<std::string_view> upload{};  // in place of `body`, for one that is large
  std::optional<AwsSignature> aws{};
  std::string content_type = "application/octet-stream";
};

struct HttpResponse {
  long status = 0;
  // By lower-case name: the last response's, and the x- headers of the redirects before it.
  std::map<std::string, std::string> headers{};
  std::string body{};
};

// The other side is there, and the two do not trust each other.
class TlsError : public NetworkError {
 public:
  using NetworkError::NetworkError;
};

struct HttpSettings {
  // Follows redirects, and takes the proxy and the certificate bundle that the environment names.
  // Within a cluster none of those applies.
  bool is_for_internet = false;
  Path tls_ca{};
  Path tls_cert{};
  Path tls_key{};
  bool forbids_redirects = false;
};

// Any thread may call. Connections stay open for as long as the client lives. A forked child opens
// its own.
class HttpClient {
 public:
  explicit HttpClient(HttpSettings settings = {});
  HttpClient(const HttpClient&) = delete;
  HttpClient& operator=(const HttpClient&) = delete;
  ~HttpClient();

  // Throws NetworkError.
  HttpResponse send(const HttpRequest& request);

 private:
  class Session;

  void leave_parents_sessions();

  HttpSettings settings_;
  int owner_;  // the process that opened the idle sessions
  std::mutex mutex_;
  std::vector<std::unique_ptr<Session>> idle_;
};

// Slashes stay as they are.
std::string escape_url_path(const std::string& path);
std::string unescape_url(const std::string& text);

}  // namespace grappe
