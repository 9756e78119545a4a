// Sends signed requests to an S3 server, repeats those that fail for a moment, and turns refusals
// into the errors of io/file.h.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/http.h"
#include "io/s3/aws_profile.h"

namespace grappe {

constexpr std::string_view kBucketPrefix = "s3://";

struct S3Name {
  std::string bucket;
  std::string key;

  // Rejects a URL without a valid bucket name.
  static S3Name of(const Path& url);
  std::string url() const;
};

struct S3Request {
  const char* method = "GET";
  S3Name name;
  bool is_for_bucket = false;  // the key is then only for messages
  std::map<std::string, std::string> query{};
  std::vector<std::string> headers{};
  std::optional<std::string_view> body{};
  std::vector<long> expected{};  // statuses that are returned and not thrown, besides 2xx
};

// Any thread may call.
class S3Client {
 public:
  S3Client();

  struct Response : HttpResponse {
    bool was_repeated = false;  // so an earlier attempt may have had its effect
  };
  // Gives up after about 15 seconds. Every error is tagged as a StorageFault.
  Response send(const S3Request& request);

 private:
  HttpRequest prepare(const S3Request& request);
  bool follow_region(const S3Request& request, HttpResponse& response);
  bool renew_credentials();
  [[noreturn]] void raise_refusal(const S3Request& request, const HttpResponse& response);
  [[noreturn]] void raise_silence(const S3Request& request, std::string_view why) const;

  AwsSettings settings_;
  HttpClient http_;
  std::mutex mutex_;  // guards the rest
  AwsCredentials credentials_;
  double renew_at_ = 0;                         // Unix seconds
  std::map<std::string, std::string> regions_;  // of buckets that are not in the settings' region
};

// Throws an error that a live run waits out.
[[noreturn]] void raise_bucket_error(const S3Name& name, const std::string& message);

}  // namespace grappe
