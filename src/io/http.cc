// Built on libcurl's multi interface, which lets a request be cancelled or time out on silence.
#include "io/http.h"

#include <curl/curl.h>

#include <array>

#include <unistd.h>
#include "base/stopwatch.h"
#include "base/text.h"
#include "io/system.h"

namespace grappe {
namespace {

constexpr size_t kMaxResponseBytes = 1'000'000'000;
constexpr long kReceiveBufferBytes = 256L << 10;
constexpr int kPollMilliseconds = 25;

struct Transfer {
  const HttpRequest& request;
  CURL* curl;
  HttpResponse response{};
  Stopwatch silence{};
  std::exception_ptr failure{};  // exceptions must not unwind through libcurl
  bool has_required_header = request.required_header.empty();

  bool has_succeeded() const { return response.status / 100 == 2; }
  void check_header() const {
    if (!has_required_header && has_succeeded()) throw NetworkError("an unknown server answers");
  }
};

size_t receive_header(char* data, size_t /*one*/, size_t size, void* context) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  auto& headers = transfer.response.headers;
  const std::string_view line(data, size);
  transfer.has_required_header |= line.starts_with(transfer.request.required_header);
  if (line.starts_with("HTTP/")) {
    transfer.silence = {};
    // Each response begins with this line. Of a redirect's headers, only the x- ones are kept.
    std::erase_if(headers, [](const auto& header) { return !header.first.starts_with("x-"); });
  } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
    const size_t begin = std::min(line.find_first_not_of(' ', colon + 1), line.size());
    headers.emplace(to_lower(std::string(line.substr(0, colon))),
                    line.substr(begin, line.find_first_of("\r\n", begin) - begin));
  }
  return size;
}

size_t receive_body(char* data, size_t /*one*/, size_t size, void* context) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  curl_easy_getinfo(transfer.curl, CURLINFO_RESPONSE_CODE, &transfer.response.status);
  try {
    transfer.check_header();
    if (transfer.request.on_body && transfer.has_succeeded()) {
      transfer.request.on_body(transfer.response.status, {data, size});
    } else {
      transfer.response.body.append(data, size);
      if (transfer.response.body.size() > kMaxResponseBytes)
        throw NetworkError("the answer is too long");
    }
    transfer.silence = {};  // after on_body, so that a slow disk is not a timeout
    return size;
  } catch (...) {
    transfer.failure = std::current_exception();
    return 0;
  }
}

[[noreturn]] void throw_failure(CURLcode code, const std::string& detail) {
  const std::string message = detail.empty() ? curl_easy_strerror(code) : detail;
  const bool has_tls_code = code == CURLE_PEER_FAILED_VERIFICATION ||
                            code == CURLE_SSL_CERTPROBLEM || code == CURLE_SSL_CACERT_BADFILE;
  const bool has_tls_message = message.find("certificate") != std::string::npos ||
                               message.find("wrong version number") != std::string::npos;
  if (has_tls_code || has_tls_message) throw TlsError(message);
  throw NetworkError(message);
}

void apply_settings(const HttpSettings& settings, CURL* curl) {
  if (settings.is_for_internet) {
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, settings.forbids_redirects ? 0L : 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, 10L);
    for (const char* variable : {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}) {
      const std::string bundle = environment(variable);
      if (!bundle.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, bundle.c_str());
    }
  } else {
    curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
  }
  if (!settings.tls_ca.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, settings.tls_ca.c_str());
    curl_easy_setopt(curl, CURLOPT_CAPATH, nullptr);
  }
  if (!settings.tls_cert.empty()) {
    curl_easy_setopt(curl, CURLOPT_SSLCERT, settings.tls_cert.c_str());
    curl_easy_setopt(curl, CURLOPT_SSLKEY, settings.tls_key.c_str());
  }
}

using HeaderList = std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)>;

// The result must live as long as the transfer.
HeaderList apply_request(const HttpRequest& request, CURL* curl) {
  std::vector<std::string> lines = request.headers;
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  if (request.is_head) curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
  if (request.body) {
    lines.insert(lines.end(), {"Expect:", "Content-Type: " + request.content_type});
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request.body->data());
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE, static_cast<long>(request.body->size()));
  }
  if (request.upload) {
    lines.push_back("Content-Type: " + request.content_type);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS,
                     request.upload->empty() ? "" : request.upload->data());
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE, static_cast<long>(request.upload->size()));
  }
  if (!request.method.empty())
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request.method.c_str());
  if (request.aws) {
    curl_easy_setopt(curl, CURLOPT_AWS_SIGV4,
                     fmt::format("aws:amz:{}:s3", request.aws->region).c_str());
    curl_easy_setopt(curl, CURLOPT_USERNAME, request.aws->key_id.c_str());
    curl_easy_setopt(curl, CURLOPT_PASSWORD, request.aws->secret.c_str());
  }
  if (request.first_byte > 0)
    curl_easy_setopt(curl, CURLOPT_RANGE, fmt::format("{}-", request.first_byte).c_str());
  if (!request.bearer_token.empty()) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, request.bearer_token.c_str());
  }
  HeaderList headers(nullptr, curl_slist_free_all);
  for (const std::string& line : lines)
    headers.reset(curl_slist_append(headers.release(), line.c_str()));
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  return headers;
}

}  // namespace

// Sends one request at a time. The multi handle owns the open connections.
class HttpClient::Session {
 public:
  HttpResponse send(const HttpRequest& request, const HttpSettings& settings) {
    CURL* curl = easy_.get();
    if (curl == nullptr || !multi_) fail("libcurl could not start");
    Transfer transfer{.request = request, .curl = curl};
    message_[0] = 0;
    curl_easy_reset(curl);
    apply_settings(settings, curl);
    const HeaderList headers = apply_request(request, curl);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "grappe");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, kReceiveBufferBytes);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, message_.data());
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, receive_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);

    curl_multi_add_handle(multi_.get(), curl);
    const std::optional<CURLcode> code = drive(transfer);
    curl_multi_remove_handle(multi_.get(), curl);
    if (transfer.failure) std::rethrow_exception(transfer.failure);
    if (!code) return {};
    if (*code != CURLE_OK) throw_failure(*code, message_.data());
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &transfer.response.status);
    transfer.check_header();
    return std::move(transfer.response);
  }

 private:
  // Runs the transfer to its end. Returns nullopt if it is cancelled.
  std::optional<CURLcode> drive(Transfer& transfer) {
    for (curl_off_t sent_before = 0;;) {
      int count = 0;
      curl_multi_perform(multi_.get(), &count);
      if (const CURLMsg* done = curl_multi_info_read(multi_.get(), &count))
        return done->data.result;
      if (transfer.request.is_cancelled && transfer.request.is_cancelled()) return std::nullopt;
      curl_off_t sent = 0;
      curl_easy_getinfo(transfer.curl, CURLINFO_SIZE_UPLOAD_T, &sent);
      if (std::exchange(sent_before, sent) != sent) transfer.silence = {};
      if (transfer.silence.seconds() > transfer.request.silence_s) return CURLE_OPERATION_TIMEDOUT;
      curl_multi_poll(multi_.get(), nullptr, 0, kPollMilliseconds, nullptr);
    }
  }

  std::array<char, CURL_ERROR_SIZE> message_{};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> easy_{curl_easy_init(), curl_easy_cleanup};
  std::unique_ptr<CURLM, decltype(&curl_multi_cleanup)> multi_{curl_multi_init(),
                                                               curl_multi_cleanup};
};

HttpClient::HttpClient(HttpSettings settings) : settings_(std::move(settings)), owner_(::getpid()) {
  // The first session initialises libcurl, which two threads must not do at once.
  idle_.push_back(std::make_unique<Session>());
}

HttpClient::~HttpClient() { leave_parents_sessions(); }

// Even closing one would write to a connection that the parent still uses.
void HttpClient::leave_parents_sessions() {
  if (std::exchange(owner_, ::getpid()) == ::getpid()) return;
  for (std::unique_ptr<Session>& session : std::exchange(idle_, {}))
    std::ignore = session.release();
}

HttpResponse HttpClient::send(const HttpRequest& request) {
  std::unique_lock lock(mutex_);
  leave_parents_sessions();
  if (idle_.empty()) idle_.push_back(std::make_unique<Session>());
  std::unique_ptr<Session> session = std::move(idle_.back());
  idle_.pop_back();
  lock.unlock();
  HttpResponse response = session->send(request, settings_);
  lock.lock();
  idle_.push_back(std::move(session));
  return response;
}

std::string escape_url_path(const std::string& path) {
  const std::unique_ptr<char, decltype(&curl_free)> escaped(
      curl_easy_escape(nullptr, path.data(), static_cast<int>(path.size())), curl_free);
  if (!escaped) throw std::bad_alloc();
  return replaced(escaped.get(), "%2F", "/");
}

std::string unescape_url(const std::string& text) {
  int size = 0;
  const std::unique_ptr<char, decltype(&curl_free)> plain(
      curl_easy_unescape(nullptr, text.data(), static_cast<int>(text.size()), &size), curl_free);
  if (!plain) throw std::bad_alloc();
  return {plain.get(), static_cast<size_t>(size)};
}

}  // namespace grappe
