#include "data/token_stream.h"

#include <algorithm>
#include <array>

#include "base/console.h"
#include "base/hash.h"
#include "base/json.h"
#include "data/read/file_kind.h"
#include "data/read/npy.h"

namespace grappe {

namespace {

constexpr size_t kMostKeptMappings = 4096;
constexpr size_t kScanBlock = 65536;  // ids; whoever reads as many will not soon read them again

Path index_of(const Path& file) {
  return Path(file).replace_extension(file.extension() == ".BIN" ? ".IDX" : ".idx");
}

}  // namespace

struct TokenStream::Summary {
  uint64_t hash = 0;
  uint64_t largest = 0;  // as unsigned, so a negative id is the largest of all
  int64_t largest_at = 0;

  static std::optional<Summary> load(const Path& record) {
    try {
      const Json json = read_json_object(record);
      return Summary{json.at("hash"), json.at("largest"), json.at("largest_at")};
    } catch (const std::exception&) {
      return std::nullopt;
    }
  }

  void save(const Path& record, const std::string& label) const {
    try {
      make_folders(record.parent_path());
      write_json_file(record, {{"hash", hash}, {"largest", largest}, {"largest_at", largest_at}});
    } catch (const std::exception& error) {
      note("{} will be checked again at each start: {}", label, error.what());
    }
  }
};

std::shared_ptr<const TokenStream::Mapping> TokenStream::Segment::open() const {
  if (kept) return kept;
  MappedFile file(path);
  std::optional<MappedFile> index;
  if (format == Format::megatron) index.emplace(index_of(path));
  const IdArray ids = format == Format::npy ? npy_ids(file.text(), path.native())
                      : format == Format::llmc
                          ? llmc_ids(file.text(), path.native())
                          : megatron_ids(file.text(), index->text(), path.native());
  if (!range.empty() && ids.size() != range.size())
    reject("{} has changed since the run began", path.string());
  return std::make_shared<Mapping>(Mapping{std::move(file), std::move(index), ids});
}

void TokenStream::add_file(const Path& path) {
  const Format format = corpus_format(path) == CorpusFormat::npy  ? Format::npy
                        : std::filesystem::exists(index_of(path)) ? Format::megatron
                                                                  : Format::llmc;
  Segment segment{path, format};
  segment.kept = segment.open();
  append(std::move(segment));
  files_.push_back(segments_.back().range);
  check(segments_.size() - 1,
        file_stamp(path) + (format == Format::megatron ? file_stamp(index_of(path)) : ""), path);
  if (segments_.size() > kMostKeptMappings) segments_.back().kept.reset();
}

// They count as one part of the fingerprint, wherever the cache has cut them.
void TokenStream::add_cached(std::span<const CachedIds> entries, const std::string& label) {
  std::string stamps;
  for (const CachedIds& entry : entries) {
    int64_t begin = size_;
    for (const int64_t size : entry.file_sizes) {
      files_.push_back({begin, begin + size});
      begin += size;
    }
    MappedFile file(entry.path);
    const IdArray ids(file.text(), entry.width, false);
    append({.path = entry.path,
            .format = Format::cached,
            .kept = std::make_shared<Mapping>(Mapping{std::move(file), std::nullopt, ids})});
    stamps += file_stamp(entry.path);
  }
  check(segments_.size() - entries.size(), stamps, label);
}

void TokenStream::append(Segment segment) {
  segment.range = {size_, size_ + segment.kept->ids.size()};
  size_ = segment.range.end;
  segments_.push_back(std::move(segment));
}

TokenStream::Summary TokenStream::scan(size_t first_segment, const std::string& label) const {
  const int64_t begin = segments_[first_segment].range.begin;
  Summary summary;
  Hasher hasher;
  StatusLine status;
  std::vector<int64_t> buffer(16384);
  for (const Segment& segment : std::span(segments_).subspan(first_segment)) {
    const IdArray& ids = segment.kept->ids;
    for (int64_t first = 0; first < ids.size(); first += std::ssize(buffer)) {
      const std::span chunk(buffer.data(), std::min(std::ssize(buffer), ids.size() - first));
      const int64_t done = segment.range.begin - begin + first;
      ids.read(first, chunk);
      hasher.add(std::as_bytes(chunk));
      for (int64_t i = 0; i < std::ssize(chunk); ++i) {
        const auto id = static_cast<uint64_t>(chunk[i]);
        if (id <= summary.largest) continue;
        summary.largest = id;
        summary.largest_at = done + i;
      }
      if (first % (1 << 20) == 0) segment.kept->file.let_pages_go();
      if (status.due())
        status.show(fmt::format("checking {}: {}%", label, 100 * done / (size_ - begin)));
    }
  }
  summary.hash = hasher.digest();
  return summary;
}

// Large files are scanned once, not at every start.
void TokenStream::check(size_t first_segment, const std::string& stamps, const std::string& label) {
  constexpr int64_t kQuickToScan = 4'000'000;
  const bool is_large = size_ - segments_[first_segment].range.begin > kQuickToScan;
  const Path record = cache_folder() / "summaries" / (to_hex(hash_of(stamps)) + ".json");
  const std::optional<Summary> saved = is_large ? Summary::load(record) : std::nullopt;
  const Summary summary = saved ? *saved : scan(first_segment, label);
  if (is_large && !saved) summary.save(record, label);
  if (std::cmp_greater_equal(summary.largest, vocabulary_)) {
    reject(
        "{}: the token id {} at position {} is outside the model's vocabulary (vocab_size = {}). "
        "Use the model's own tokenizer, or a larger vocab_size",
        label, static_cast<int64_t>(summary.largest), summary.largest_at, vocabulary_);
  }
  largest_id_ = std::max(largest_id_, static_cast<int64_t>(summary.largest));
  fingerprint_ = hash_of(to_hex(fingerprint_) + to_hex(summary.hash));
}

const TokenStream::Segment& TokenStream::segment_at(int64_t place) const {
  if (place >= size_) fail("token {} lies beyond the data's {}", place, size_);
  return *std::ranges::upper_bound(segments_, place, {},
                                   [](const Segment& segment) { return segment.range.end; });
}

void TokenStream::read(int64_t first, std::span<int32_t> out) const {
  const bool is_scan = out.size() >= kScanBlock;
  std::array<int64_t, 256> wide{};
  while (!out.empty()) {
    const Segment& segment = segment_at(first);
    const std::shared_ptr<const Mapping> mapping = segment.open();
    while (!out.empty() && first < segment.range.end) {
      const int64_t count =
          std::min({std::ssize(out), std::ssize(wide), segment.range.end - first});
      mapping->ids.read(first - segment.range.begin, std::span(wide).first(count));
      std::copy_n(wide.begin(), count, out.begin());
      out = out.subspan(count);
      first += count;
    }
    if (is_scan) mapping->file.let_pages_go();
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
    const bool has_begin_ids =
        segment.format == Format::llmc && delimiters.begin_id != delimiters.end_id;
    for (int64_t place = first; place < part.end; ++place) {
      const int32_t id = ids[place - from];
      const bool starts_one = delimiters.are_marked
                                  ? (id & kContinuedMarks) == kFirstMark
                                  : place == 0 || ids[place - from - 1] == delimiters.end_id ||
                                        (has_begin_ids && id == delimiters.begin_id);
      if (starts_one) starts.push_back(place);
    }
    if (segment.format == Format::megatron) {
      const std::shared_ptr<const Mapping> mapping = segment.open();
      const int64_t offset = segment.range.begin;
      for (const int64_t start :
           megatron_document_starts(mapping->index->text(), part.shifted(-offset)))
        starts.push_back(start + offset);
    }
    first = part.end;
  }
  std::ranges::sort(starts);
  starts.erase(std::ranges::unique(starts).begin(), starts.end());
  return starts;
}

}  // namespace grappe
