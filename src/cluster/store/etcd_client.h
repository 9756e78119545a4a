// A thread-safe client for etcd's JSON gateway, with login and failover between endpoints.
#pragma once

#include <atomic>

#include "base/json.h"
#include "config/run_config.h"
#include "io/http.h"

namespace grappe {

// etcd answers, but refuses our credentials or certificates.
class StoreRefusal : public NetworkError {
 public:
  using NetworkError::NetworkError;
};

// A call is tried once, with a short timeout, since one that is sent during etcd's own election
// hangs for seconds. A failed call throws NetworkError, and the next call goes to another endpoint.
class EtcdClient {
 public:
  explicit EtcdClient(const ClusterSection& cluster);

  Json call(const std::string& path, const Json& request);
  // Passes each result of a watch to `take`. Returns once cancelled, or when calls have moved to
  // another endpoint, since this one may then have died silently.
  void watch(const Json& request, const std::function<void(const Json&)>& take,
             const std::function<bool()>& is_cancelled);

  // Tries until one endpoint answers. Returns the client addresses that etcd's members advertise.
  std::vector<std::string> connect(double wait_s);
  // True cancels all calls that are under way; false allows new ones again.
  void set_cancelled(bool is_cancelled) { is_cancelled_ = is_cancelled; }

 private:
  Json send(size_t endpoint_index, const std::string& path, HttpRequest call);
  std::string token(size_t endpoint_index);

  StoreAddress address_;
  double wait_s_;
  Json login_;  // null without credentials
  HttpClient http_;
  std::atomic<size_t> endpoint_index_;  // modulo their count, the endpoint in use
  std::atomic<bool> is_cancelled_ = false;
  std::mutex mutex_;
  std::string token_;
};

// The gateway writes bytes as base64 and 64-bit numbers as text, and leaves out zeros.
std::string to_base64(std::string_view bytes);
std::string bytes_in(const Json& object, std::string_view key);
int64_t int64_in(const Json& object, std::string_view key);

}  // namespace grappe
