// Ids stay on disk. They are scanned when added, to hash them and to check the vocabulary bound.
// Ids in a bucket are not scanned, so that a start does not take longer with more of them.

#include "data/token_stream.h"

#include <algorithm>
#include <array>

#include "base/hash.h"
#include "base/json.h"
#include "base/parallel.h"
#include "data/cache_folder.h"
#include "data/read/file_kind.h"
#include "data/read/npy.h"
#include "io/console.h"
#include "io/json_file.h"
#include "io/s3/object_reader.h"

namespace grappe {

namespace {

constexpr size_t kMaxOpenFiles = 256;
constexpr int64_t kBlockIds = 16384;

Path index_of(const Path& file) {
  return Path(file).replace_extension(file.extension() == ".BIN" ? ".IDX" : ".idx");
}

IdLayout find_ids(const Readable& file, const Readable* index) {
  if (corpus_format(file.name()) == CorpusFormat::npy) return npy_ids(file);
  return index != nullptr ? megatron_ids(file, *index) : llmc_ids(file);
}

[[noreturn]] void reject_id(const std::string& label, int64_t id, int64_t position,
                            int64_t vocabulary) {
  reject(
      "{}: the token id {} at position {} is outside the model's vocabulary (vocab_size = {}). "
      "Use the model's own tokenizer, or a larger vocab_size",
      label, id, position, vocabulary);
}

}  // namespace

struct TokenStream::Summary {
  uint64_t hash = 0;
  uint64_t largest = 0;  // as unsigned, so a negative id is the largest of all
  int64_t largest_at = 0;

  static Path file_for(const std::string& stamps) {
    return private_folder(cache_folder(), "summaries") / (to_hex(hash_of(stamps)) + ".json");
  }

  static std::optional<Summary> load(const std::string& stamps) {
    try {
      const Json json = read_json_object(file_for(stamps));
      return Summary{.hash = json.at("hash"),
                     .largest = json.at("largest"),
                     .largest_at = json.at("largest_at")};
    } catch (const std::exception&) {
      return std::nullopt;
    }
  }

  void save(const std::string& stamps, const std::string& label) const {
    try {
      write_json_file(file_for(stamps),
                      {{"hash", hash}, {"largest", largest}, {"largest_at", largest_at}});
    } catch (const std::exception& error) {
      note("{} will be checked again at each start: {}", label, error.what());
    }
  }
};

void TokenStream::Segment::read(int64_t first, std::span<int64_t> out) const {
  const std::string bytes = file->read_text_at(ids.first_byte + (first - range.begin) * ids.width,
                                               std::ssize(out) * ids.width);
  IdArray(bytes, ids.width, ids.is_signed).read(0, out);
}

std::shared_ptr<const ChangeCheckedFile> TokenStream::open(const Path& path,
                                                           std::optional<uint64_t> checksum) const {
  return std::make_shared<ChangeCheckedFile>(path, checksum, segments_.size() < kMaxOpenFiles);
}

TokenStream::Segment TokenStream::open_in_bucket(const Location& file) const {
  Segment segment;
  const auto open_object = [&](const Location& location, std::shared_ptr<const Readable>& cached) {
    const auto object = std::make_shared<const ObjectReader>(location.object(), 0);
    const std::string version = fmt::format("{} {}", object->size(), object->etag());
    segment.version += version;
    cached = with_block_cache(object, location.string() + version, blocks_);
    return object;
  };
  const bool is_npy = corpus_format(file.path()) == CorpusFormat::npy;
  const auto object = open_object(file, segment.file);
  if (const Location index = file.at(index_of(file.path())); !is_npy && index.is_file())
    open_object(index, segment.index);
  segment.is_llmc = !is_npy && !segment.index;
  segment.ids = find_ids(*object, segment.index.get());
  return segment;
}

void TokenStream::add_files(std::span<const Location> files) {
  if (!blocks_ && concurrency_of(files) > 1) blocks_ = BlockCache::open();
  std::vector<Segment> opened(files.size());
  for_each_index(std::ssize(files), concurrency_of(files), [&](int64_t index) {
    if (files[index].is_in_bucket()) opened[index] = open_in_bucket(files[index]);
  });
  for (size_t index = 0; index < files.size(); ++index) {
    if (files[index].is_in_bucket()) {
      fingerprint_ = hash_of(to_hex(fingerprint_) + opened[index].version);
      append(std::move(opened[index]));
    } else {
      add_local(files[index].path());
    }
    files_.push_back(segments_.back().range);
  }
}

void TokenStream::add_local(const Path& path) {
  const bool is_npy = corpus_format(path) == CorpusFormat::npy;
  const bool has_index = !is_npy && std::filesystem::exists(index_of(path));
  Segment segment{.file = open(path),
                  .index = has_index ? open(index_of(path)) : nullptr,
                  .is_llmc = !is_npy && !has_index};
  const std::string stamps = file_stamp(path) + (has_index ? file_stamp(index_of(path)) : "");

  segment.ids = find_ids(*segment.file, segment.index.get());
  append(std::move(segment));
  check(segments_.size() - 1, stamps, path);
}

// The entries count as one part of the fingerprint, however the cache has split the ids among them.
void TokenStream::add_cached(std::span<const CachedIds> entries, const std::string& label) {
  std::string stamps;
  for (const CachedIds& entry : entries) {
    int64_t begin = size_;
    for (const int64_t size : entry.file_sizes) {
      files_.push_back({begin, begin + size});
      begin += size;
    }
    append({.file = open(entry.path, entry.checksum),
            .ids = {.count = entry.bytes / entry.width, .width = entry.width}});
    stamps += file_stamp(entry.path);
  }
  check(segments_.size() - entries.size(), stamps, label);
}

void TokenStream::append(Segment segment) {
  segment.range = {size_, size_ + segment.ids.count};
  size_ = segment.range.end;
  segments_.push_back(std::move(segment));
}

TokenStream::Summary TokenStream::scan(size_t first_segment, const std::string& label) const {
  const int64_t begin = segments_[first_segment].range.begin;
  Summary summary;
  Hasher hasher;
  StatusLine status;
  std::vector<int64_t> buffer(kBlockIds);
  for (const Segment& segment : std::span(segments_).subspan(first_segment)) {
    const Range range = segment.range;
    for (int64_t first = range.begin; first < range.end; first += kBlockIds) {
      const std::span chunk(buffer.data(), std::min(kBlockIds, range.end - first));
      const int64_t done = first - begin;
      segment.read(first, chunk);
      hasher.add(std::as_bytes(chunk));
      for (int64_t i = 0; i < std::ssize(chunk); ++i) {
        const auto id = static_cast<uint64_t>(chunk[i]);
        if (id <= summary.largest) continue;
        summary.largest = id;
        summary.largest_at = done + i;
      }
      if (status.due())
        status.show(fmt::format("checking {}: {}%", label, 100 * done / (size_ - begin)));
    }
  }
  summary.hash = hasher.digest();
  return summary;
}

// Large files are scanned once, not at every start.
void TokenStream::check(size_t first_segment, const std::string& stamps, const std::string& label) {
  constexpr int64_t kAlwaysScannedIds = 4'000'000;
  const bool is_large = size_ - segments_[first_segment].range.begin > kAlwaysScannedIds;
  const std::optional<Summary> saved = is_large ? Summary::load(stamps) : std::nullopt;
  const Summary summary = saved ? *saved : scan(first_segment, label);
  if (is_large && !saved) summary.save(stamps, label);
  if (std::cmp_greater_equal(summary.largest, vocabulary_))
    reject_id(label, static_cast<int64_t>(summary.largest), summary.largest_at, vocabulary_);
  largest_id_ = std::max(largest_id_, static_cast<int64_t>(summary.largest));
  fingerprint_ = hash_of(to_hex(fingerprint_) + to_hex(summary.hash));
}

const TokenStream::Segment& TokenStream::segment_at(int64_t position) const {
  if (position >= size_) fail("token {} lies beyond the data's {}", position, size_);
  return *std::ranges::upper_bound(segments_, position, {},
                                   [](const Segment& segment) { return segment.range.end; });
}

void TokenStream::read(int64_t first, std::span<int32_t> out) const {
  std::vector<int64_t> wide;
  while (!out.empty()) {
    const Segment& segment = segment_at(first);
    wide.resize(std::min({std::ssize(out), kBlockIds, segment.range.end - first}));
    segment.read(first, wide);
    for (int64_t i = 0; !segment.version.empty() && i < std::ssize(wide); ++i) {
      if (wide[i] < 0 || wide[i] >= fixed_vocabulary_)
        reject_id(segment.file->name(), wide[i], first + i - segment.range.begin,
                  fixed_vocabulary_);
    }
    std::ranges::copy(wide, out.begin());
    out = out.subspan(wide.size());
    first += std::ssize(wide);
  }
}

std::vector<int64_t> TokenStream::document_starts(Range range, const Delimiters& delimiters) const {
  std::vector<int64_t> starts;
  std::vector<int32_t> ids;
  for (int64_t first = range.begin; first < range.end;) {
    const Segment& segment = segment_at(first);
    const Range part = segment.range.intersect({first, range.end});
    const int64_t from = std::max<int64_t>(0, first - 1);
    ids.resize(part.end - from);
    read(from, ids);
    const bool has_begin_ids = segment.is_llmc && delimiters.begin_id != delimiters.end_id;
    for (int64_t position = first; position < part.end; ++position) {
      const int32_t id = ids[position - from];
      if (delimiters.are_marked) {
        if ((id & kContinuedMarks) == kFirstMark) starts.push_back(position);
        continue;
      }
      const bool follows_end = position == 0 || ids[position - from - 1] == delimiters.end_id;
      if (follows_end || (has_begin_ids && id == delimiters.begin_id)) starts.push_back(position);
    }
    if (segment.index) {
      const int64_t offset = segment.range.begin;
      for (const int64_t start : megatron_document_starts(*segment.index, part.shifted(-offset)))
        starts.push_back(start + offset);
    }
    first = part.end;
  }
  std::ranges::sort(starts);
  starts.erase(std::ranges::unique(starts).begin(), starts.end());
  return starts;
}

}  // namespace grappe
