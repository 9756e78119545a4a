// libcurl computes the signature. It needs the body's hash, and a query that is sorted and encoded.
#include "io/s3/client.h"

#include <fmt/format.h>
#include <openssl/sha.h>

#include <algorithm>
#include <array>
#include <random>
#include <thread>

#include "base/stopwatch.h"
#include "base/text.h"
#include "io/s3/xml.h"
#include "io/system.h"

namespace grappe {
namespace {

template <class Error>
class BucketError : public Error, public StorageFault {  // NOLINT(misc-multiple-inheritance)
 public:
  BucketError(const std::string& message, const S3Name& name)
      : Error(message), StorageFault{name.url()} {}
};

bool is_plain_name(std::string_view name) {
  return !name.empty() && std::isalnum(static_cast<unsigned char>(name[0])) != 0 &&
         std::ranges::all_of(name, [](unsigned char c) {
           return std::isalnum(c) != 0 || c == '-' || c == '.' || c == '_';
         });
}

std::string sha256_hex(std::string_view bytes) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), digest.data());
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

std::string failure_of(const S3Request& request, std::string_view why) {
  const std::string_view method = request.method;
  return fmt::format("cannot {} {}: {}", method == "GET" || method == "HEAD" ? "read" : "write",
                     request.name.url(), why);
}

// The answer to a POST may begin with 200, and still end in an error.
std::string error_code_of(const S3Request& request, const HttpResponse& response) {
  const bool may_have_one =
      response.status / 100 != 2 || request.method == std::string_view("POST");
  return may_have_one ? xml_text(response.body, "Code") : "";
}

bool is_transient(long status, const std::string& code) {
  return (status >= 500 && status != 501) || status == 429 || status == 408 ||
         code == "InternalError" || code == "SlowDown" || code == "RequestTimeout" ||
         code == "ConditionalRequestConflict";
}

// Some consoles show an endpoint like that. The server would put the objects in a wrong folder.
void reject_bucket_in_endpoint(const std::string& endpoint, const std::string& bucket) {
  if (endpoint.ends_with("/" + bucket) && !endpoint.ends_with("://" + bucket))
    reject("AWS_ENDPOINT_URL is {}, which ends in the bucket's name. Leave that out", endpoint);
}

// At random, so that many workers do not come back at once.
void pause_before(int attempt) {
  const int longest_ms = 100 << attempt;
  std::this_thread::sleep_for(std::chrono::milliseconds(
      longest_ms / 2 + static_cast<int>(std::random_device()() % (longest_ms / 2))));
}

}  // namespace

S3Name S3Name::of(const Path& url) {
  const std::string rest = url.native().substr(kBucketPrefix.size());
  const size_t slash = std::min(rest.find('/'), rest.size());
  // The message omits the name, which may hold a password.
  if (!is_plain_name(rest.substr(0, slash))) {
    reject(
        "an s3:// URL needs a bucket's name, as in s3://BUCKET/FOLDER. The server goes in "
        "AWS_ENDPOINT_URL, and the keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
  }
  std::string key = (Path("/") / rest.substr(slash)).lexically_normal().relative_path();
  if (key.ends_with('/')) key.pop_back();
  return {rest.substr(0, slash), key};
}

std::string S3Name::url() const {
  return fmt::format("{}{}{}{}", kBucketPrefix, bucket, key.empty() ? "" : "/", key);
}

void raise_bucket_error(const S3Name& name, const std::string& message) {
  throw BucketError<std::runtime_error>(message, name);
}

S3Client::S3Client()
    : settings_(find_aws_settings()),
      http_({.is_for_internet = true, .tls_ca = settings_.ca_bundle, .forbids_redirects = true}) {}

// Returns whether they have changed. Another program may rotate the keys in a file.
bool S3Client::renew_credentials() {
  constexpr double kRenewSeconds = 300;
  const AwsCredentials before = std::exchange(credentials_, find_aws_credentials());
  const double now = unix_seconds();
  renew_at_ = now + std::clamp((credentials_.expires - now) / 2, 1.0, kRenewSeconds);
  return before.key_id != credentials_.key_id || before.session_token != credentials_.session_token;
}

HttpRequest S3Client::prepare(const S3Request& request) {
  const std::string& bucket = request.name.bucket;
  const bool is_head = request.method == std::string_view("HEAD");
  HttpRequest http{.is_head = is_head,
                   .headers = request.headers,
                   .method = is_head ? "" : request.method,
                   .upload = request.body};
  http.headers.push_back("x-amz-content-sha256: " + sha256_hex(request.body.value_or("")));

  const std::scoped_lock lock(mutex_);
  if (unix_seconds() >= renew_at_) renew_credentials();
  const std::string& region = regions_.contains(bucket) ? regions_[bucket] : settings_.region;
  if (!credentials_.key_id.empty()) http.aws = {region, credentials_.key_id, credentials_.secret};
  if (!credentials_.session_token.empty())
    http.headers.push_back("x-amz-security-token: " + credentials_.session_token);

  // Amazon's certificate does not cover a host name with a bucket that has a dot.
  const std::string amazon =
      fmt::format("s3.{}.amazonaws.com{}", region, region.starts_with("cn-") ? ".cn" : "");
  if (!settings_.endpoint.empty()) {
    http.url = fmt::format("{}/{}/", settings_.endpoint, bucket);
  } else if (bucket.find_first_of("._") != std::string::npos) {
    http.url = fmt::format("https://{}/{}/", amazon, bucket);
  } else {
    http.url = fmt::format("https://{}.{}/", bucket, amazon);
  }
  if (!request.is_for_bucket) http.url += escape_url_path(request.name.key);
  char separator = '?';
  for (const auto& [key, value] : request.query) {
    http.url += fmt::format("{}{}={}", std::exchange(separator, '&'), key,
                            replaced(escape_url_path(value), "/", "%2F"));
  }
  return http;
}

// A bucket that is in another region says so.
bool S3Client::follow_region(const S3Request& request, HttpResponse& response) {
  std::string region = response.headers["x-amz-bucket-region"];
  if (region.empty()) region = xml_text(response.body, "Region");
  if (!is_plain_name(region) || region.find('.') != std::string::npos) return false;
  const std::scoped_lock lock(mutex_);
  regions_[request.name.bucket] = region;
  return region != settings_.region;
}

void S3Client::raise_refusal(const S3Request& request, const HttpResponse& response) {
  const std::string code = xml_text(response.body, "Code");
  const S3Name& name = request.name;
  if (code == "NoSuchBucket") {
    throw BucketError<InputError>(
        failure_of(request, fmt::format("{} has no bucket {}. Create it first",
                                        settings_.endpoint.empty() ? "AWS" : settings_.endpoint,
                                        name.bucket)),
        name);
  }
  if (response.status == 404 && (code.empty() || code == "NoSuchKey"))
    throw BucketError<InputError>(failure_of(request, "there is no such object"), name);
  std::string said = fmt::format("{:.300}", xml_text(response.body, "Message"));
  if (said.ends_with('.')) said.pop_back();
  const std::string why = fmt::format("the server answers {} {}{}", response.status, code,
                                      said.empty() ? "" : " (" + said + ")");
  if (code == "InvalidBucketName") throw BucketError<InputError>(failure_of(request, why), name);
  if (response.status != 401 && response.status != 403)
    raise_bucket_error(name, failure_of(request, why));
  const std::scoped_lock lock(mutex_);
  const std::string remedy =
      credentials_.key_id.empty()
          ? fmt::format("No credentials were found. {}", kAwsCredentialsRemedy)
          : fmt::format(
                "Check the keys in {}, their rights to the bucket, and this machine's clock",
                credentials_.origin);
  throw BucketError<DeniedError>(failure_of(request, why + ". " + remedy), name);
}

void S3Client::raise_silence(const S3Request& request, std::string_view why) const {
  const std::string remedy =
      settings_.endpoint.empty()
          ? "Check the network, or set AWS_ENDPOINT_URL if the server is not Amazon's"
          : fmt::format("Check the server at {}, and AWS_ENDPOINT_URL", settings_.endpoint);
  raise_bucket_error(request.name, failure_of(request, fmt::format("{}. {}", why, remedy)));
}

S3Client::Response S3Client::send(const S3Request& request) {
  constexpr int kMaxAttempts = 6;
  constexpr double kMaxSeconds = 15;
  reject_bucket_in_endpoint(settings_.endpoint, request.name.bucket);
  const Stopwatch waited;
  for (int attempt = 1;; ++attempt) {
    const bool is_last = attempt == kMaxAttempts || waited.seconds() > kMaxSeconds / 2;
    HttpResponse response;
    try {
      response = http_.send(prepare(request));
    } catch (const TlsError& error) {
      throw BucketError<InputError>(
          failure_of(request,
                     fmt::format("{}. Check AWS_ENDPOINT_URL and AWS_CA_BUNDLE", error.what())),
          request.name);
    } catch (const InputError&) {
      throw;
    } catch (const std::runtime_error& error) {
      if (is_last) raise_silence(request, error.what());
      pause_before(attempt - 1);
      continue;
    }
    const long status = response.status;
    const std::string code = error_code_of(request, response);
    const bool is_expected = std::ranges::count(request.expected, status) > 0;
    if ((status / 100 == 2 && code.empty()) || is_expected)
      return {std::move(response), attempt > 1};
    if (is_last) raise_refusal(request, response);
    if (is_transient(status, code)) {
      pause_before(attempt - 1);
      continue;
    }
    if (attempt == 1 && follow_region(request, response)) continue;
    std::unique_lock lock(mutex_);
    if ((status == 400 || status == 403) && attempt == 1 && renew_credentials()) continue;
    lock.unlock();
    raise_refusal(request, response);
  }
}

}  // namespace grappe
