// A tail's first line gives the offset in NAME at which it continues, and a hash of the bytes
// before that. A tail that does not fit is older than NAME, and is ignored.
#include "io/s3/log_mirror.h"

#include "base/hash.h"
#include "base/json.h"
#include "base/text.h"
#include "io/system.h"

namespace grappe {
namespace {

constexpr int64_t kAnchorBytes = 4096;
constexpr int64_t kMaxTailBytes = 1 << 20;  // beyond which NAME is rewritten
constexpr const char* kGenerationFile = "generation";

std::string bytes_before(const Readable& file, int64_t offset) {
  const int64_t count = std::min(offset, kAnchorBytes);
  return file.read_text_at(offset - count, count);
}

struct Tail {
  int64_t offset = -1;  // there is none
  std::string anchor{};
  std::string lines{};
  std::string etag{};

  static Tail read(const Location& file) {
    const std::optional<S3Object::Contents> stored = file.object().read_start(2 * kMaxTailBytes);
    if (!stored) return {};
    const size_t end = stored->bytes.find('\n');
    const Json header = Json::parse(stored->bytes.substr(0, end), nullptr, false);
    if (!member(header, "offset").is_number_unsigned() || !member(header, "anchor").is_string())
      return {.etag = stored->info.etag};
    return {header["offset"], header["anchor"], stored->bytes.substr(end + 1), stored->info.etag};
  }

  bool continues(const Readable& file) const {
    return offset >= 0 && offset <= file.size() &&
           to_hex(hash_of(bytes_before(file, offset))) == anchor;
  }
};

// Another process may be in the middle of a line.
int64_t end_of_last_line(const File& file) {
  for (int64_t end = file.size(); end > 0; end -= std::min(end, kAnchorBytes)) {
    const std::string bytes = bytes_before(file, end);
    if (const size_t newline = bytes.rfind('\n'); newline != std::string::npos)
      return end - static_cast<int64_t>(bytes.size() - newline - 1);
  }
  return 0;
}

}  // namespace

struct LogMirror::Stored {
  std::shared_ptr<const Readable> base;  // null if the log has no lines before its tail
  int64_t offset = 0;
  std::string lines{};

  std::string last_of_base() const { return base ? bytes_before(*base, offset) : ""; }
};

LogMirror::Stored LogMirror::find_stored(const std::string& name) const {
  Tail tail = Tail::read(remote_ / (name + ".tail"));
  if (!(remote_ / name).is_file()) return {};
  std::shared_ptr<const Readable> base = (remote_ / name).open(Location::ReadAhead::much);
  if (!tail.continues(*base)) return {base, base->size()};
  return {base, tail.offset, std::move(tail.lines)};
}

File LogMirror::lock() const {
  File file(folder() / "lock", File::Mode::append);
  file.lock();
  return file;
}

void LogMirror::pull(const std::string& name) const {
  const File held = lock();
  const Stored stored = find_stored(name);
  File file(folder() / name, File::Mode::append);
  const bool has_base =
      file.size() >= stored.offset && bytes_before(file, stored.offset) == stored.last_of_base();
  file.truncate(has_base ? stored.offset : 0);
  if (!has_base) stored.base->read_chunks(stored.offset, [&](auto bytes) { file.write(bytes); });
  file.write(stored.lines);
}

Path LogMirror::pull_end(const std::string& name) const {
  const Stored stored = find_stored(name);
  AtomicFile end(folder() / (name + ".end"));
  end.file().write(stored.last_of_base() + stored.lines);
  end.commit();
  return folder() / (name + ".end");
}

void LogMirror::adopt(int64_t generation) const {
  write_file_atomically(folder() / kGenerationFile, std::to_string(generation));
}

void LogMirror::require_adopted(int64_t generation) const {
  if (parse_integer(first_line(folder() / kGenerationFile)) == generation) return;
  raise_bucket_error(
      (remote_ / kGenerationFile).object().name(),
      fmt::format("generation {} has not fetched the logs in {}", generation, remote_.string()));
}

void LogMirror::push(const std::string& name, const BucketFence& fence, bool whole) const {
  const File held = lock();
  require_adopted(fence.generation());
  const File file(folder() / name, File::Mode::append);
  const int64_t end = end_of_last_line(file);
  const Location tail_file = remote_ / (name + ".tail");
  Tail tail = Tail::read(tail_file);
  const bool continues = tail.offset <= end && tail.continues(file);
  if (!continues || end - tail.offset > (whole ? 0 : kMaxTailBytes)) {
    tail = {end, to_hex(hash_of(bytes_before(file, end))), "", tail.etag};
    fence.write(remote_ / name, [&](const Append& append) { file.read_chunks(end, append); });
  } else {
    const std::string lines = file.read_text_at(tail.offset, end - tail.offset);
    if (std::exchange(tail.lines, lines) == lines) return;
  }
  const std::string text = fmt::format(
      "{}\n{}", to_text({{"offset", tail.offset}, {"anchor", tail.anchor}}), tail.lines);
  if (!fence.replace(tail_file, tail.etag,
                     [&](const Append& append) { append(std::as_bytes(std::span(text))); }))
    raise_bucket_error(tail_file.object().name(), tail_file.string() + " has another writer");
}

// sent/ records the size that each file had at its last upload.
void LogMirror::push_folder(const std::string& name, const BucketFence& fence, bool now) const {
  constexpr double kEverySeconds = 30;
  const File held = lock();
  const Location sent = folder() / "sent";
  sent.make_folder();
  for (const Path& path : entries_of(folder() / name)) {
    const File file(path, File::Mode::read);
    const int64_t size = file.size();
    const Location record = sent / path.filename();
    const bool is_due =
        now || unix_seconds() - record.info().value_or(FileInfo()).modified > kEverySeconds;
    if (!is_due || parse_integer(record.first_line()) == size) continue;
    fence.write(remote_ / name / path.filename(),
                [&](const Append& append) { file.read_chunks(size, append); });
    record.write(std::to_string(size));
  }
}

}  // namespace grappe
