// A file or a folder, on a file system or in a bucket. A Path that begins with s3:// names the
// latter.
#pragma once

#include <concepts>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/file.h"
#include "io/s3/object.h"

namespace grappe {

bool is_in_bucket(const Path& path);
// Absolute and without "." or "..". A URL stays a URL.
Path absolute_location(const Path& path);
// The same, without symbolic links as far as the path exists.
Path canonical_location(const Path& path);

// How many requests to a bucket should be under way at once.
constexpr int kBucketConcurrency = 16;

// Any thread may call. Errors are those of io/file.h. Locations that derive from one another share
// their connections and credentials.
class Location {
 public:
  template <std::convertible_to<Path> Name>
  Location(const Name& name) : Location(name, nullptr) {}  // NOLINT(google-explicit-constructor)

  const Path& path() const { return path_; }
  std::string string() const { return path_; }
  bool is_in_bucket() const { return client_ != nullptr; }
  int concurrency() const { return is_in_bucket() ? kBucketConcurrency : 1; }
  Location at(const Path& other) const { return {other, client_}; }
  Location operator/(const Path& name) const { return at(path_ / name); }
  Location with_extension(const Path& extension) const;
  // Only in a bucket.
  S3Object object() const { return {client_, S3Name::of(path_)}; }

  bool is_file() const;
  bool is_folder() const;
  bool exists() const;
  // Whether the file exists, even if another machine has just created it.
  bool is_there() const;
  std::optional<FileInfo> info() const;
  // A folder's files and folders, in sorted order.
  std::vector<Location> entries() const;

  // The most that is fetched ahead of a reader in a bucket.
  enum class ReadAhead { none = 0, little = 1 << 20, much = 32 << 20 };
  std::shared_ptr<const Readable> open(ReadAhead read_ahead = ReadAhead::none) const;
  std::string read(int64_t max_bytes) const;
  // Returns "" if it is absent.
  std::string read_if_there(int64_t max_bytes) const;
  // Returns "" if it is absent or unreadable.
  std::string first_line() const;

  // The file appears whole or not at all.
  void write(std::string_view contents) const;
  void write(const WriteContents& write) const;
  // These three do nothing in a bucket.
  void make_folder() const;
  void make_folders() const;
  void remove_partial_files() const;
  // What is absent is no error.
  void remove() const;
  void remove_all() const;

 private:
  Location(Path path, std::shared_ptr<S3Client> client);
  std::optional<std::string> read_object(int64_t max_bytes) const;

  Path path_;
  std::shared_ptr<S3Client> client_;
};

// They share one client.
std::vector<Location> locations_of(std::span<const Path> paths);
// As many as the busiest of them needs.
int concurrency_of(std::span<const Location> locations);

}  // namespace grappe
