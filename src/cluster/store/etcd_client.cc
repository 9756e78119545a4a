// Calls are HTTP requests to /v3/, and a watch is a streamed response with one JSON object a line.
#include "cluster/store/etcd_client.h"

#include <openssl/evp.h>

#include <thread>

#include "base/hash.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "io/console.h"
#include "io/system.h"

namespace grappe {
namespace {

// A healthy watch is silent for hours. Restarting it bounds how long a dead one goes unnoticed.
constexpr double kWatchSeconds = 60;
constexpr double kLoginSeconds = 5;  // checking a password is slow on purpose
constexpr size_t kMaxWatchLineBytes = 256'000'000;

Json read_login(const Path& file) {
  if (file.empty()) return {};
  std::string text = read_file(file, 10'000);
  while (text.ends_with('\n') || text.ends_with('\r')) text.pop_back();
  const size_t colon = text.find(':');
  if (colon == std::string::npos || text.find('\n') != std::string::npos)
    reject("{} (cluster.credentials) must hold one line, USER:PASSWORD", file.string());
  return {{"name", text.substr(0, colon)}, {"password", text.substr(colon + 1)}};
}

Json parse_answer(std::string_view text) {
  try {
    return parse_json(text, "the answer");
  } catch (const InputError&) {
    throw NetworkError(fmt::format("it answers, but not as etcd 3.4 or later does: {:.100}", text));
  }
}

}  // namespace

std::string to_base64(std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4 + 1, '\0');
  text.resize(EVP_EncodeBlock(reinterpret_cast<uint8_t*>(text.data()),
                              reinterpret_cast<const uint8_t*>(bytes.data()),
                              static_cast<int>(bytes.size())));
  return text;
}

std::string bytes_in(const Json& object, std::string_view key) {
  const Json& value = member(object, key);
  const std::string text = value.is_string() ? value.get<std::string>() : "";
  std::string bytes(text.size(), '\0');
  const int size =
      EVP_DecodeBlock(reinterpret_cast<uint8_t*>(bytes.data()),
                      reinterpret_cast<const uint8_t*>(text.data()), static_cast<int>(text.size()));
  int padding = 0;
  if (text.ends_with("==")) {
    padding = 2;
  } else if (text.ends_with('=')) {
    padding = 1;
  }
  bytes.resize(std::max(0, size - padding));
  return bytes;
}

int64_t int64_in(const Json& object, std::string_view key) {
  const Json& value = member(object, key);
  return value.is_string() ? parse_integer(value.get<std::string>()).value_or(0) : 0;
}

EtcdClient::EtcdClient(const ClusterSection& cluster)
    : address_(cluster.store),
      // Time for a renewal to try two endpoints before the lease ends.
      wait_s_(std::clamp(cluster.timeout_s / 4, 0.5, 5.0)),
      login_(read_login(cluster.credentials)),
      http_({.tls_ca = cluster.tls_ca, .tls_cert = cluster.tls_cert, .tls_key = cluster.tls_key}),
      endpoint_index_(hash_of(host_name()) % address_.endpoints.size()) {
  for (const Path& file : {cluster.tls_ca, cluster.tls_cert, cluster.tls_key}) {
    if (!file.empty()) File(file, File::Mode::read).size();
  }
}

Json EtcdClient::send(size_t endpoint_index, const std::string& path, HttpRequest call) {
  const std::string& endpoint = address_.endpoints[endpoint_index % address_.endpoints.size()];
  call.url = fmt::format("{}://{}/v3/{}", address_.uses_tls ? "https" : "http", endpoint, path);
  // With this header, an etcd member that is cut off from etcd's majority fails the call at once.
  call.headers.emplace_back("Grpc-Metadata-Hasleader: true");
  if (!call.is_cancelled) call.is_cancelled = [this] { return is_cancelled_.load(); };
  bool is_refusal = false;
  try {
    const HttpResponse answer = http_.send(call);
    if (call.on_body && answer.status / 100 <= 2) return {};
    if (answer.status == 0) throw NetworkError("the call was cancelled");
    if (answer.status == 200) return parse_answer(answer.body);
    const Json error = Json::parse(answer.body, nullptr, false);
    const Json& message = member(error, "message");
    if (answer.status == 404 && message.is_string()) return {{"not_found", true}};
    is_refusal = answer.status / 100 == 4 && answer.status != 408 && answer.status != 429;
    const std::scoped_lock lock(mutex_);
    token_.clear();  // it may have expired
    throw NetworkError(message.is_string() ? message.get<std::string>()
                                           : fmt::format("{} {:.200}", answer.status, answer.body));
  } catch (const NetworkError& error) {
    endpoint_index_.compare_exchange_strong(endpoint_index, endpoint_index + 1);
    const std::string message = fmt::format("{}: {}", endpoint, error.what());
    if (is_refusal || dynamic_cast<const TlsError*>(&error) != nullptr) throw StoreRefusal(message);
    throw NetworkError(message);
  }
}

std::string EtcdClient::token(size_t endpoint_index) {
  if (const std::scoped_lock lock(mutex_); login_.is_null() || !token_.empty()) return token_;
  const Json answer = send(endpoint_index, "auth/authenticate",
                           {.body = to_text(login_), .silence_s = kLoginSeconds});
  const std::scoped_lock lock(mutex_);
  token_ = member_or<std::string>(answer, "token", "");
  return token_;
}

Json EtcdClient::call(const std::string& path, const Json& request) {
  const size_t endpoint_index = endpoint_index_;
  return send(endpoint_index, path,
              {.body = to_text(request),
               .headers = {"Authorization: " + token(endpoint_index)},
               .silence_s = wait_s_});
}

void EtcdClient::watch(const Json& request, const std::function<void(const Json&)>& take,
                       const std::function<bool()>& is_cancelled) {
  const size_t endpoint_index = endpoint_index_;
  const Stopwatch age;
  std::string text;
  const auto on_body = [&](long /*status*/, std::string_view piece) {
    text += piece;
    for (size_t end = 0; (end = text.find('\n')) != std::string::npos; text.erase(0, end + 1)) {
      const Json line = parse_answer(std::string_view(text).substr(0, end));
      const Json& result = member(line, "result");
      if (result.is_null() || member(result, "canceled") == true) {
        const std::scoped_lock lock(mutex_);
        token_.clear();
        throw NetworkError(fmt::format("it ended a watch: {:.200}", text));
      }
      take(result);
    }
    if (text.size() > kMaxWatchLineBytes) throw NetworkError("the answer is too long");
  };
  const auto should_end = [&] {
    return is_cancelled_ || endpoint_index_ != endpoint_index || age.seconds() > kWatchSeconds ||
           is_cancelled();
  };
  send(endpoint_index, "watch",
       {.body = to_text({{"create_request", request}}),
        .headers = {"Authorization: " + token(endpoint_index)},
        .silence_s = 2 * kWatchSeconds,
        .on_body = on_body,
        .is_cancelled = should_end});
}

std::vector<std::string> EtcdClient::connect(double wait_s) {
  const size_t count = address_.endpoints.size();
  for (const Stopwatch waited;; std::this_thread::sleep_for(std::chrono::milliseconds(200))) {
    std::vector<std::string> errors;
    bool is_refused = false;
    while (errors.size() < count) {
      try {
        const Json answer = call("cluster/member/list", Json::object());
        std::vector<std::string> advertised;
        for (const Json& entry : member(answer, "members")) {
          for (const std::string url : member(entry, "clientURLs"))
            advertised.push_back(url.substr(url.rfind('/') + 1));
        }
        return advertised;
      } catch (const NetworkError& error) {
        is_refused |= dynamic_cast<const StoreRefusal*>(&error) != nullptr;
        errors.emplace_back(error.what());
      }
    }
    if (is_refused) {
      reject(
          "the store refuses this machine:\n  {}\nCheck the URL (etcd's client port; etcds:// for "
          "TLS), "
          "cluster.tls_ca, cluster.tls_cert and cluster.credentials",
          join(errors, "\n  "));
    }
    if (waited.seconds() > wait_s) {
      fail(
          "the store does not answer:\n  {}\nStart most of etcd's members, or fix the URL "
          "(etcds:// is for TLS)",
          join(errors, "\n  "));
    }
  }
}

}  // namespace grappe
