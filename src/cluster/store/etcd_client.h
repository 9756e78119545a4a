#pragma once

#include <atomic>

#include "base/json.h"
#include "config/run_config.h"
#include "io/http.h"

namespace grappe {

// etcd is there, and refuses our credentials or certificates.
class StoreRefusal : public NetworkError {
 public:
  using NetworkError::NetworkError;
};

// etcd's JSON gateway, from any thread. A call is tried once, briefly, since one that is sent
// during etcd's own election hangs for seconds. It throws NetworkError, and the next goes to
// another endpoint.
class EtcdClient {
 public:
  explicit EtcdClient(const ClusterSection& cluster);

  Json call(const std::string& path, const Json& request);
  // Gives each result of a watch to `take`. Returns once cancelled, or when calls have moved to
  // another endpoint, since this one may then be dead without a sign.
  void watch(const Json& request, const std::function<void(const Json&)>& take,
             const std::function<bool()>& is_cancelled);

  // Tries until one endpoint answers. Returns the client addresses that etcd's members advertise.
  std::vector<std::string> connect(double wait_s);
  // Ends all calls that are under way, or lets new ones go again.
  void set_cancelled(bool is_cancelled) { is_cancelled_ = is_cancelled; }

 private:
  Json send(size_t turn, const std::string& path, HttpRequest call);
  std::string token(size_t turn);

  StoreAddress address_;
  double wait_s_;
  Json login_;  // null without credentials
  HttpClient http_;
  std::atomic<size_t> turn_;  // modulo the endpoints, the one in use
  std::atomic<bool> is_cancelled_ = false;
  std::mutex mutex_;
  std::string token_;
};

// The gateway writes bytes as base64 and 64-bit numbers as text, and leaves out zeros.
std::string to_base64(std::string_view bytes);
std::string bytes_in(const Json& object, std::string_view key);
int64_t int64_in(const Json& object, std::string_view key);

}  // namespace grappe
