// Passes each call on to io/file.h or to io/s3/. A folder in a bucket is a prefix of its keys.
#include "io/location.h"

#include <algorithm>

#include "base/text.h"
#include "io/s3/object_reader.h"
#include "io/system.h"

namespace grappe {

bool is_in_bucket(const Path& path) { return path.native().starts_with(kBucketPrefix); }

Path absolute_location(const Path& path) {
  return is_in_bucket(path) ? Path(S3Name::of(path).url())
                            : std::filesystem::absolute(path).lexically_normal();
}

Path canonical_location(const Path& path) {
  if (is_in_bucket(path)) return absolute_location(path);
  const Path canonical = std::filesystem::weakly_canonical(std::filesystem::absolute(path));
  return canonical.has_filename() ? canonical : canonical.parent_path();
}

Location::Location(Path path, std::shared_ptr<S3Client> client) : path_(std::move(path)) {
  if (!grappe::is_in_bucket(path_)) return;
  path_ = absolute_location(path_);
  client_ = client ? std::move(client) : std::make_shared<S3Client>();
}

Location Location::with_extension(const Path& extension) const {
  return at(Path(path_).replace_extension(extension));
}

bool Location::is_file() const {
  return is_in_bucket() ? info().has_value() : std::filesystem::is_regular_file(path_);
}

bool Location::is_folder() const {
  if (!is_in_bucket()) return std::filesystem::is_directory(path_);
  return !object().list(S3Object::Depth::first_entry).empty();
}

bool Location::exists() const {
  return is_in_bucket() ? is_file() || is_folder() : std::filesystem::exists(path_);
}

bool Location::is_there() const { return is_in_bucket() ? is_file() : grappe::is_there(path_); }

std::optional<FileInfo> Location::info() const {
  if (is_in_bucket()) return object().info();
  if (!is_file()) return std::nullopt;
  const FileStamp stamp = File(path_, File::Mode::read).stamp();
  return FileInfo{stamp.size, static_cast<double>(stamp.modified_ns) * 1e-9};
}

std::vector<Location> Location::entries() const {
  std::vector<Path> paths;
  if (is_in_bucket()) {
    for (const S3Object::Entry& entry : object().list(S3Object::Depth::children))
      paths.push_back(path_ / entry.name);
    std::ranges::sort(paths);
  } else {
    paths = entries_of(path_);
  }
  std::vector<Location> all;
  all.reserve(paths.size());
  for (const Path& path : paths) all.push_back(at(path));
  return all;
}

std::shared_ptr<const Readable> Location::open(ReadAhead read_ahead) const {
  if (!is_in_bucket()) return std::make_shared<const File>(path_, File::Mode::read);
  return std::make_shared<const ObjectReader>(object(), static_cast<int64_t>(read_ahead));
}

std::optional<std::string> Location::read_object(int64_t max_bytes) const {
  constexpr int64_t kAtOnceBytes = 8 << 20;
  std::optional<S3Object::Contents> start = object().read_start(std::min(max_bytes, kAtOnceBytes));
  if (!start) return std::nullopt;
  auto& [bytes, info] = *start;
  if (info.size > max_bytes) {
    reject("{} is {}, over the limit of {} for such a file. Is it the right one?", string(),
           format_bytes(info.size), format_bytes(max_bytes));
  }
  const int64_t known = std::min(std::ssize(bytes), info.size);
  bytes.resize(info.size);
  object().read_at(info.etag, known, std::as_writable_bytes(std::span(bytes)).subspan(known));
  return std::move(bytes);
}

std::string Location::read(int64_t max_bytes) const {
  if (!is_in_bucket()) return read_file(path_, max_bytes);
  std::optional<std::string> bytes = read_object(max_bytes);
  if (!bytes) object().raise_absent();
  return std::move(*bytes);
}

std::string Location::read_if_there(int64_t max_bytes) const {
  if (is_in_bucket()) return read_object(max_bytes).value_or("");
  return is_there() ? read(max_bytes) : "";
}

std::string Location::first_line() const {
  if (!is_in_bucket()) return grappe::first_line(path_);
  try {
    const std::string text = read_if_there(INT32_MAX);
    return text.substr(0, text.find('\n'));
  } catch (const std::exception&) {
    return "";
  }
}

void Location::write(std::string_view contents) const {
  write([&](const Append& append) { append(std::as_bytes(std::span(contents))); });
}

void Location::write(const WriteContents& write) const {
  if (is_in_bucket()) {
    object().upload(write);
    return;
  }
  AtomicFile out(path_);
  write([&](std::span<const std::byte> bytes) { out.file().write(bytes); });
  out.commit();
}

void Location::make_folder() const {
  if (!is_in_bucket()) grappe::make_folder(path_);
}

void Location::make_folders() const {
  if (!is_in_bucket()) grappe::make_folders(path_);
}

void Location::remove_partial_files() const {
  if (!is_in_bucket()) grappe::remove_partial_files(path_);
}

void Location::remove() const {
  if (is_in_bucket()) return object().remove();
  std::filesystem::remove(path_);
}

void Location::remove_all() const {
  if (!is_in_bucket()) {
    std::filesystem::remove_all(path_);
    return;
  }
  std::vector<std::string> names;
  for (const S3Object::Entry& entry : object().list(S3Object::Depth::all))
    names.push_back(entry.name);
  object().remove_below(names);
}

std::vector<Location> locations_of(std::span<const Path> paths) {
  std::vector<Location> all;
  all.reserve(paths.size());
  Location last_in_bucket = "";
  for (const Path& path : paths) {
    all.push_back(last_in_bucket.at(path));
    if (all.back().is_in_bucket()) last_in_bucket = all.back();
  }
  return all;
}

int concurrency_of(std::span<const Location> locations) {
  return std::ranges::any_of(locations, &Location::is_in_bucket) ? kBucketConcurrency : 1;
}

}  // namespace grappe
