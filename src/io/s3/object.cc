// Each operation is one request of S3's REST API, or a few at once.
#include "io/s3/object.h"

#include <curl/curl.h>
#include <openssl/evp.h>

#include <array>
#include <cstring>
#include <deque>
#include <future>

#include "base/parallel.h"
#include "base/range.h"
#include "base/text.h"
#include "io/s3/xml.h"

namespace grappe {
namespace {

constexpr int kParallelParts = 4;
constexpr long kNotFound = 404;
constexpr long kPreconditionFailed = 412;
constexpr long kEmptyRange = 416;

FileInfo info_in(HttpResponse& response) {
  const std::string& range = response.headers["content-range"];
  const std::string size =
      range.empty() ? response.headers["content-length"] : range.substr(range.find('/') + 1);
  return {.size = parse_integer(size).value_or(std::ssize(response.body)),
          .modified =
              static_cast<double>(curl_getdate(response.headers["last-modified"].c_str(), nullptr)),
          .etag = response.headers["etag"]};
}

std::string range_header(Range range) {
  return fmt::format("Range: bytes={}-{}", range.begin, range.end - 1);
}

S3Request with_condition(S3Request request, const S3Object::Condition& condition) {
  if (!condition) return request;
  request.headers.push_back(condition->empty() ? "If-None-Match: *" : "If-Match: " + *condition);
  request.expected = {kPreconditionFailed};
  if (!condition->empty()) request.expected.push_back(kNotFound);
  return request;
}

// S3 takes a list of objects to delete only with this header.
std::string md5_header(std::string_view body) {
  std::array<unsigned char, 16> digest{};
  EVP_Digest(body.data(), body.size(), digest.data(), nullptr, EVP_md5(), nullptr);
  std::array<unsigned char, 25> base64{};
  EVP_EncodeBlock(base64.data(), digest.data(), digest.size());
  return fmt::format("Content-MD5: {}", reinterpret_cast<const char*>(base64.data()));
}

// Sends parts while the caller fills the next one. Unless it is completed, it aborts the upload.
class MultipartUpload {
 public:
  MultipartUpload(S3Client& client, S3Name name)
      : client_(client),
        name_(std::move(name)),
        id_(xml_text(
            client.send({.method = "POST", .name = name_, .query = {{"uploads", ""}}, .body = ""})
                .body,
            "UploadId")) {}
  MultipartUpload(const MultipartUpload&) = delete;
  MultipartUpload& operator=(const MultipartUpload&) = delete;

  ~MultipartUpload() {
    pending_.clear();
    try {
      if (!is_complete_)
        client_.send({.method = "DELETE", .name = name_, .query = {{"uploadId", id_}}});
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a lifecycle rule frees it
    }
  }

  // An upload has at most 10,000 parts, and some servers want them all of one size.
  static size_t part_bytes(int parts_sent) { return size_t{parts_sent < 5000 ? 16U : 256U} << 20U; }
  int parts_sent() const { return parts_sent_; }

  void add(std::string part) {
    if (pending_.size() == kParallelParts) await_oldest();
    pending_.push_back(std::async(
        std::launch::async, [this, number = std::to_string(++parts_sent_), part = std::move(part)] {
          const std::string etag = client_
                                       .send({.method = "PUT",
                                              .name = name_,
                                              .query = {{"partNumber", number}, {"uploadId", id_}},
                                              .body = part})
                                       .headers["etag"];
          return fmt::format("<Part>{}{}</Part>", xml_element("PartNumber", number),
                             xml_element("ETag", etag));
        }));
  }

  bool complete(const S3Object::Condition& condition) {
    while (!pending_.empty()) await_oldest();
    const std::string body =
        fmt::format("<CompleteMultipartUpload>{}</CompleteMultipartUpload>", parts_);
    const S3Request request{
        .method = "POST", .name = name_, .query = {{"uploadId", id_}}, .body = body};
    is_complete_ = client_.send(with_condition(request, condition)).status / 100 == 2;
    return is_complete_;
  }

 private:
  void await_oldest() {
    parts_ += pending_.front().get();
    pending_.pop_front();
  }

  S3Client& client_;
  S3Name name_;
  std::string id_;
  int parts_sent_ = 0;
  std::string parts_;  // as XML
  bool is_complete_ = false;
  std::deque<std::future<std::string>> pending_;
};

}  // namespace

// A HEAD would do, but its refusal carries no reason.
std::optional<FileInfo> S3Object::info() const {
  const std::optional<Contents> start = read_start(1);
  return start ? std::optional(start->info) : std::nullopt;
}

std::optional<S3Object::Contents> S3Object::read_start(int64_t max_bytes) const {
  if (name_.key.empty()) return std::nullopt;
  HttpResponse response = client_->send({.name = name_,
                                         .headers = {range_header({0, max_bytes})},
                                         .expected = {kNotFound, kEmptyRange}});
  if (response.status == kEmptyRange)
    response = client_->send({.name = name_, .expected = {kNotFound}});
  if (response.status == kNotFound) {
    // This throws, for a bucket that is missing.
    if (xml_text(response.body, "Code") != "NoSuchKey") list(Depth::first_entry);
    return std::nullopt;
  }
  FileInfo info = info_in(response);
  return Contents{std::move(response.body), std::move(info)};
}

void S3Object::raise_absent() const { raise_file_error("read", name_.url(), ENOENT); }

void S3Object::read_at(const std::string& etag, int64_t offset, std::span<std::byte> out) const {
  constexpr int64_t kPartBytes = 8 << 20;
  for_each_index(ceil_div(std::ssize(out), kPartBytes), kParallelParts, [&](int64_t index) {
    const Range part = Range{index, index + 1}.scaled(kPartBytes).intersect({0, std::ssize(out)});
    const HttpResponse response =
        client_->send({.name = name_,
                       .headers = {range_header(part.shifted(offset)), "If-Match: " + etag},
                       .expected = {kPreconditionFailed}});
    if (response.status == kPreconditionFailed)
      reject("{} has changed while it was in use. Put it back, and the same command resumes",
             name_.url());
    if (std::ssize(response.body) != part.size())
      raise_bucket_error(
          name_, fmt::format("cannot read {}: the server sends another range", name_.url()));
    std::memcpy(&out[part.begin], response.body.data(), part.size());
  });
}

bool S3Object::put(std::string_view bytes, const Condition& condition) const {
  const S3Client::Response response =
      client_->send(with_condition({.method = "PUT", .name = name_, .body = bytes}, condition));
  if (response.status / 100 == 2) return true;
  // The condition may have failed on this very write, whose first answer was lost.
  const auto stored = response.was_repeated ? read_start(std::ssize(bytes) + 1) : std::nullopt;
  return stored && stored->bytes == bytes;
}

bool S3Object::upload(const WriteContents& write, const Condition& condition) const {
  std::optional<MultipartUpload> parts;
  std::string part;
  write([&](std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
      const size_t full = MultipartUpload::part_bytes(parts ? parts->parts_sent() : 0);
      if (part.size() == full) {
        if (!parts) parts.emplace(*client_, name_);
        parts->add(std::exchange(part, {}));
        part.reserve(full);
        continue;
      }
      const size_t count = std::min(bytes.size(), full - part.size());
      part.append(reinterpret_cast<const char*>(bytes.data()), count);
      bytes = bytes.subspan(count);
    }
  });
  if (!parts) return put(part, condition);
  parts->add(std::move(part));
  return parts->complete(condition);
}

void S3Object::remove() const {
  client_->send({.method = "DELETE", .name = name_, .expected = {kNotFound}});
}

std::vector<S3Object::Entry> S3Object::list(Depth depth) const {
  S3Request request{.name = name_,
                    .is_for_bucket = true,
                    .query = {{"encoding-type", "url"}, {"list-type", "2"}, {"prefix", prefix()}}};
  if (depth != Depth::all) request.query["delimiter"] = "/";
  if (depth == Depth::first_entry) request.query["max-keys"] = "2";  // the folder may list itself
  std::vector<Entry> entries;
  while (true) {
    const std::string page = client_->send(request).body;
    const bool is_encoded = xml_text(page, "EncodingType") == "url";
    const auto relative = [&](const std::string& listed) {
      const std::string key = is_encoded ? unescape_url(replaced(listed, "+", " ")) : listed;
      return key.substr(std::min(prefix().size(), key.size()));
    };
    const std::vector<std::string> keys = xml_texts(page, "Contents/Key");
    const std::vector<std::string> sizes = xml_texts(page, "Contents/Size");
    const std::string is_truncated = xml_text(page, "IsTruncated");
    if (is_truncated.empty() || sizes.size() != keys.size()) {
      raise_bucket_error(
          name_, fmt::format("cannot list {}: the answer is not S3's. Check AWS_ENDPOINT_URL",
                             name_.url()));
    }
    for (size_t i = 0; i < keys.size(); ++i) {
      // Consoles mark a folder with an empty object whose key ends in a slash.
      if (const std::string name = relative(keys[i]); !name.empty() && !name.ends_with('/'))
        entries.push_back({name, {.size = parse_integer(sizes[i]).value_or(0)}});
    }
    for (const std::string& folder : xml_texts(page, "CommonPrefixes/Prefix"))
      entries.push_back({.name = Path(relative(folder)).parent_path(), .is_folder = true});
    const std::string next = xml_text(page, "NextContinuationToken");
    if (is_truncated != "true" || next.empty() || depth == Depth::first_entry) return entries;
    request.query["continuation-token"] = next;
  }
}

void S3Object::remove_below(std::span<const std::string> names) const {
  constexpr int64_t kMaxKeys = 1000;
  for_each_index(ceil_div(std::ssize(names), kMaxKeys), kParallelParts, [&](int64_t index) {
    const std::span rest = names.subspan(index * kMaxKeys);
    std::string body = "<Delete><Quiet>true</Quiet>";
    for (const std::string& name : rest.first(std::min(std::ssize(rest), kMaxKeys)))
      body += fmt::format("<Object>{}</Object>", xml_element("Key", prefix() + name));
    body += "</Delete>";
    const HttpResponse response = client_->send({.method = "POST",
                                                 .name = name_,
                                                 .is_for_bucket = true,
                                                 .query = {{"delete", ""}},
                                                 .headers = {md5_header(body)},
                                                 .body = body});
    if (const std::string code = xml_text(response.body, "Error/Code"); !code.empty())
      raise_bucket_error(name_, fmt::format("cannot remove all of {}: {}", name_.url(), code));
  });
}

}  // namespace grappe
