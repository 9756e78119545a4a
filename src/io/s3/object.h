// What can be done with one object in a bucket, or with all below a prefix.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "io/s3/client.h"

namespace grappe {

using Append = std::function<void(std::span<const std::byte>)>;
// Passes all of a file's bytes to `append`, in order.
using WriteContents = std::function<void(const Append& append)>;

struct FileInfo {
  int64_t size = 0;
  double modified = 0;  // Unix seconds
  std::string etag{};   // only in a bucket
};

class S3Object {
 public:
  S3Object(std::shared_ptr<S3Client> client, S3Name name)
      : client_(std::move(client)), name_(std::move(name)) {}

  const S3Name& name() const { return name_; }
  std::optional<FileInfo> info() const;

  struct Contents {
    std::string bytes;
    FileInfo info;  // of the whole object
  };
  // Up to `max_bytes` from its start.
  std::optional<Contents> read_start(int64_t max_bytes) const;
  // Rejects an object that no longer has that ETag. A long range comes in parts, several at once.
  void read_at(const std::string& etag, int64_t offset, std::span<std::byte> out) const;
  [[noreturn]] void raise_absent() const;

  // The ETag that the object must have for a write to happen, or "" if it must be absent.
  using Condition = std::optional<std::string>;
  // Both return whether the condition held. The object appears whole or not at all.
  bool put(std::string_view bytes, const Condition& condition = {}) const;
  bool upload(const WriteContents& write, const Condition& condition = {}) const;
  void remove() const;

  struct Entry {
    std::string name;  // relative to this one
    FileInfo info{};
    bool is_folder = false;
  };
  enum class Depth { first_entry, children, all };
  std::vector<Entry> list(Depth depth) const;
  // `names` are relative to this one.
  void remove_below(std::span<const std::string> names) const;

 private:
  std::string prefix() const { return name_.key.empty() ? "" : name_.key + "/"; }

  std::shared_ptr<S3Client> client_;
  S3Name name_;
};

}  // namespace grappe
