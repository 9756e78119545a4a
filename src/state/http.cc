#include "state/http.h"

#include <curl/curl.h>

#include <array>
#include <memory>

#include "base/error.h"
#include "base/system.h"
#include "base/text.h"

namespace grappe {
namespace {

struct Exchange {
  const HttpRequest& request;
  CURL* curl;
  HttpResponse response{};
  std::exception_ptr failure{};  // no exception may pass through the library
};

size_t take_header(char* data, size_t /*one*/, size_t size, void* context) {
  auto& headers = static_cast<Exchange*>(context)->response.headers;
  const std::string_view line(data, size);
  if (line.starts_with("HTTP/")) {
    std::erase_if(headers, [](const auto& header) { return !header.first.starts_with("x-"); });
  } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
    const size_t begin = std::min(line.find_first_not_of(' ', colon + 1), line.size());
    headers.emplace(to_lower(std::string(line.substr(0, colon))),
                    line.substr(begin, line.find_first_of("\r\n", begin) - begin));
  }
  return size;
}

size_t take_body(char* data, size_t /*one*/, size_t size, void* context) {
  Exchange& exchange = *static_cast<Exchange*>(context);
  long status = 0;
  curl_easy_getinfo(exchange.curl, CURLINFO_RESPONSE_CODE, &status);
  try {
    if (status / 100 == 2) exchange.request.on_body(status, {data, size});
    return size;
  } catch (...) {
    exchange.failure = std::current_exception();
    return 0;
  }
}

}  // namespace

std::string escape_url_path(const std::string& path) {
  const std::unique_ptr<char, decltype(&curl_free)> escaped(
      curl_easy_escape(nullptr, path.data(), static_cast<int>(path.size())), curl_free);
  if (!escaped) throw std::bad_alloc();
  return replaced(escaped.get(), "%2F", "/");
}

HttpResponse send_request(const HttpRequest& request) {
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> owner(curl_easy_init(),
                                                                  curl_easy_cleanup);
  CURL* curl = owner.get();
  if (curl == nullptr) fail("libcurl could not start");
  Exchange exchange{request, curl};
  std::array<char, CURL_ERROR_SIZE> message{};
  const long patience_s = parse_integer(environment("HF_HUB_DOWNLOAD_TIMEOUT")).value_or(30);

  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "grappe");
  curl_easy_setopt(curl, CURLOPT_NOBODY, request.on_body ? 0L : 1L);
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, 10L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, patience_s);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, message.data());
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, take_header);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &exchange);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_body);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &exchange);
  if (request.first_byte > 0)
    curl_easy_setopt(curl, CURLOPT_RANGE, fmt::format("{}-", request.first_byte).c_str());
  if (!request.token.empty()) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, request.token.c_str());
  }
  for (const char* variable : {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}) {
    const std::string bundle = environment(variable);
    if (!bundle.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, bundle.c_str());
  }

  const CURLcode result = curl_easy_perform(curl);
  if (exchange.failure) std::rethrow_exception(exchange.failure);
  if (result != CURLE_OK)
    throw NetworkError(message[0] != 0 ? message.data() : curl_easy_strerror(result));
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &exchange.response.status);
  return exchange.response;
}

}  // namespace grappe
