// The JSON files that describe an entry carry their own checksum, so damage to them is detected.

#include "data/cache_entry.h"

#include "base/json.h"
#include "io/json_file.h"

namespace grappe {
namespace {

constexpr double kProgressSeconds = 2;
// A larger entry is hashed again only if its size or modification time has changed.
constexpr int64_t kAlwaysCheckedBytes = 64'000'000;

Path with_extension(Path entry, const char* extension) { return entry += extension; }

void write_record(const Path& path, const CachedIds& ids, Json record) {
  record.update({{"name", ids.path.filename()},
                 {"width", ids.width},
                 {"bytes", ids.bytes},
                 {"xxh3", ids.checksum},
                 {"tally", ids.tally},
                 {"file_sizes", ids.file_sizes}});
  record["checksum"] = hash_of(to_text(record));
  write_json_file(path, record);
}

std::pair<CachedIds, Json> read_record(const Path& path) {
  Json record = read_json_object(path);
  const Json checksum = record.at("checksum");
  record.erase("checksum");
  if (checksum != hash_of(to_text(record))) fail("{} is damaged", path.string());
  return {CachedIds{.path = path.parent_path() / record.at("name").get<std::string>(),
                    .width = record.at("width"),
                    .bytes = record.at("bytes"),
                    .checksum = record.at("xxh3"),
                    .tally = record.at("tally"),
                    .file_sizes = record.at("file_sizes")},
          record};
}

}  // namespace

std::optional<CachedIds> read_cache_entry(const Path& entry) {
  try {
    if (!is_there(with_extension(entry, ".json"))) return std::nullopt;
    const auto [ids, record] = read_record(with_extension(entry, ".json"));
    const File file(ids.path, File::Mode::read);
    const bool is_unchanged = file.stamp() == FileStamp{ids.bytes, record.at("modified_ns")};
    const bool skips_checksum = is_unchanged && ids.bytes > kAlwaysCheckedBytes;
    if (skips_checksum || hash_of(file) == ids.checksum) return ids;
    note("warning: {} does not match its checksum, and is made again", ids.path.string());
    return std::nullopt;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

CacheEntryWriter::CacheEntryWriter(Path entry, int width, size_t files)
    : entry_(std::move(entry)),
      file_(partial_name(with_extension(entry_, ".ids")), File::Mode::append) {
  try {
    resume_from_progress();
  } catch (const std::exception&) {
    file_.truncate(0);
    hasher_ = {};
    ids_ = {.width = width, .file_sizes = std::vector<int64_t>(files)};
  }
  ids_.path = file_.path();
}

void CacheEntryWriter::resume_from_progress() {
  const auto [earlier, record] = read_record(with_extension(entry_, ".progress"));
  File(earlier.path, File::Mode::read).read_chunks(earlier.bytes, [this](auto bytes) {
    append(bytes);
  });
  if (hasher_.digest() != earlier.checksum) fail("{} is damaged", earlier.path.string());
  copied_ = {earlier.path, std::filesystem::file_size(earlier.path)};
  ids_ = earlier;
  position_ = {record.at("file"), record.at("passed")};
}

void CacheEntryWriter::append(std::span<const std::byte> bytes) {
  file_.write(bytes);
  hasher_.add(bytes);
  ids_.bytes += std::ssize(bytes);
}

void CacheEntryWriter::add(const EncodedPart& part) {
  if (ids_.width == 2) {
    const std::vector<uint16_t> as_uint16(part.ids.begin(), part.ids.end());
    append(std::as_bytes(std::span(as_uint16)));
  } else {
    append(std::as_bytes(std::span(part.ids)));
  }
  position_ = part.end;
  ids_.tally.add(part.tally);
  for (const auto& [file, size] : part.file_sizes) ids_.file_sizes[file] += size;
  if (since_progress_.seconds() >= kProgressSeconds) save_progress();
}

void CacheEntryWriter::save_progress() {
  file_.sync();
  ids_.checksum = hasher_.digest();
  write_record(with_extension(entry_, ".progress"), ids_,
               {{"file", position_.file}, {"passed", position_.records}});
  since_progress_ = {};
  // If the file that was copied has not grown since, its writer has exited and it can be removed.
  std::error_code ignored;
  const auto source = std::exchange(copied_, {});
  if (source && std::filesystem::file_size(source->first, ignored) == source->second)
    std::filesystem::remove(source->first, ignored);
}

CachedIds CacheEntryWriter::finish() {
  file_.sync();
  ids_.checksum = hasher_.digest();
  ids_.path = with_extension(entry_, ".ids");
  const FileStamp stamp = file_.stamp();
  rename_durably(file_.path(), ids_.path);
  write_record(with_extension(entry_, ".json"), ids_, {{"modified_ns", stamp.modified_ns}});
  std::error_code ignored;
  std::filesystem::remove(with_extension(entry_, ".progress"), ignored);
  for (const char* extension : {".ids", ".progress"})
    remove_partial_files(with_extension(entry_, extension));
  return ids_;
}

}  // namespace grappe
