#include "cluster/peers/http_client.h"

#include <curl/curl.h>

#include <array>

#include "base/console.h"
#include "base/error.h"

namespace grappe {
namespace {

constexpr size_t kMaxAnswerBytes = 1'000'000'000;
constexpr long kReceiveBufferBytes = 256L << 10;
constexpr int kPollMilliseconds = 25;

struct Transfer {
  const HttpCall& call;
  CURL* curl;
  HttpAnswer answer{};
  Stopwatch silence{};
  std::exception_ptr failure{};  // no exception may pass through the library
  bool has_required_header = call.required_header.empty();

  void check_header() const {
    if (!has_required_header && answer.status / 100 == 2) throw NetworkError("a stranger answers");
  }
};

size_t receive_header(char* data, size_t /*one*/, size_t size, void* context) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  transfer.has_required_header |=
      std::string_view(data, size).starts_with(transfer.call.required_header);
  return size;
}

size_t receive_body(char* data, size_t /*one*/, size_t size, void* context) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  transfer.silence = {};
  curl_easy_getinfo(transfer.curl, CURLINFO_RESPONSE_CODE, &transfer.answer.status);
  try {
    transfer.check_header();
    if (transfer.call.on_body && transfer.answer.status == 200) {
      transfer.call.on_body({data, size});
    } else if (transfer.answer.body.append(data, size).size() > kMaxAnswerBytes) {
      throw NetworkError("the answer is too long");
    }
    return size;
  } catch (...) {
    transfer.failure = std::current_exception();
    return 0;
  }
}

[[noreturn]] void throw_failure(CURLcode code, const std::string& detail) {
  const std::string message = detail.empty() ? curl_easy_strerror(code) : detail;
  if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CERTPROBLEM ||
      code == CURLE_SSL_CACERT_BADFILE || message.find("certificate") != std::string::npos ||
      message.find("wrong version number") != std::string::npos)
    throw TlsError(message);
  throw NetworkError(message);
}

}  // namespace

// One call at a time. The multi handle owns the open connections.
class HttpClient::Session {
 public:
  HttpAnswer send(const HttpCall& call, const ClusterSection& cluster) {
    CURL* curl = easy_.get();
    if (curl == nullptr || !multi_) fail("libcurl could not start");
    std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(nullptr,
                                                                        curl_slist_free_all);
    std::vector<std::string> lines = call.headers;
    lines.insert(lines.end(), {"Expect:", "Content-Type: application/octet-stream"});
    for (const std::string& line : lines)
      headers.reset(curl_slist_append(headers.release(), line.c_str()));
    Transfer transfer{call, curl};
    message_[0] = 0;

    curl_easy_reset(curl);
    curl_easy_setopt(curl, CURLOPT_URL, call.url.c_str());
    curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, kReceiveBufferBytes);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, message_.data());
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, receive_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
    if (call.body) {
      curl_easy_setopt(curl, CURLOPT_POSTFIELDS, call.body->data());
      curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE, static_cast<long>(call.body->size()));
    }
    if (!cluster.tls_ca.empty()) {
      curl_easy_setopt(curl, CURLOPT_CAINFO, cluster.tls_ca.c_str());
      curl_easy_setopt(curl, CURLOPT_CAPATH, nullptr);
    }
    if (!cluster.tls_cert.empty()) {
      curl_easy_setopt(curl, CURLOPT_SSLCERT, cluster.tls_cert.c_str());
      curl_easy_setopt(curl, CURLOPT_SSLKEY, cluster.tls_key.c_str());
    }

    curl_multi_add_handle(multi_.get(), curl);
    const std::optional<CURLcode> code = drive(transfer);
    curl_multi_remove_handle(multi_.get(), curl);
    if (transfer.failure) std::rethrow_exception(transfer.failure);
    if (!code) return {};
    if (*code != CURLE_OK) throw_failure(*code, message_.data());
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &transfer.answer.status);
    transfer.check_header();
    return std::move(transfer.answer);
  }

 private:
  // Nothing where it is cancelled.
  std::optional<CURLcode> drive(const Transfer& transfer) {
    while (true) {
      int count = 0;
      curl_multi_perform(multi_.get(), &count);
      if (const CURLMsg* done = curl_multi_info_read(multi_.get(), &count))
        return done->data.result;
      if (transfer.call.is_cancelled && transfer.call.is_cancelled()) return std::nullopt;
      if (transfer.silence.seconds() > transfer.call.silence_s) return CURLE_OPERATION_TIMEDOUT;
      curl_multi_poll(multi_.get(), nullptr, 0, kPollMilliseconds, nullptr);
    }
  }

  std::array<char, CURL_ERROR_SIZE> message_{};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> easy_{curl_easy_init(), curl_easy_cleanup};
  std::unique_ptr<CURLM, decltype(&curl_multi_cleanup)> multi_{curl_multi_init(),
                                                               curl_multi_cleanup};
};

HttpClient::HttpClient(ClusterSection cluster) : cluster_(std::move(cluster)) {
  // The first one sets the library up, which no two threads may do at once.
  idle_.push_back(std::make_unique<Session>());
}

HttpClient::~HttpClient() = default;

HttpAnswer HttpClient::send(const HttpCall& call) {
  std::unique_lock lock(mutex_);
  if (idle_.empty()) idle_.push_back(std::make_unique<Session>());
  std::unique_ptr<Session> session = std::move(idle_.back());
  idle_.pop_back();
  lock.unlock();
  HttpAnswer answer = session->send(call, cluster_);
  lock.lock();
  idle_.push_back(std::move(session));
  return answer;
}

}  // namespace grappe
