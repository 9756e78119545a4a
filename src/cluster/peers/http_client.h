#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "base/error.h"
#include "config/run_config.h"

namespace grappe {

struct HttpCall {
  std::string url;
  std::optional<std::string> body{};  // POST; without it, GET
  std::vector<std::string> headers{};
  double silence_s = 10;  // after which it fails
  // Takes the body of a 200 answer piece by piece, in place of HttpAnswer::body.
  std::function<void(std::string_view)> on_body{};
  // Asked a few dozen times a second. Ends the call with status 0.
  std::function<bool()> is_cancelled{};
  // "Name: value". A successful answer without it is a failure, before any of its body is taken.
  std::string required_header{};
};

struct HttpAnswer {
  long status = 0;
  std::string body;
};

// The other side is there, and the two do not trust each other.
class TlsError : public NetworkError {
 public:
  using NetworkError::NetworkError;
};

// For calls within a cluster, from any thread: connections stay open, and no proxy is asked.
class HttpClient {
 public:
  // Takes the section's certificates.
  explicit HttpClient(ClusterSection cluster = {});
  HttpClient(const HttpClient&) = delete;
  HttpClient& operator=(const HttpClient&) = delete;
  ~HttpClient();

  // Throws NetworkError.
  HttpAnswer send(const HttpCall& call);

 private:
  class Session;

  ClusterSection cluster_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Session>> idle_;
};

}  // namespace grappe
