// Presents the token ids of several files as one array, and finds the document boundaries in it.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/block_cache.h"
#include "data/checked_file.h"
#include "data/read/id_array.h"
#include "data/token_cache.h"
#include "io/location.h"

namespace grappe {

// What marks the start of a document, in addition to a Megatron index.
struct Delimiters {
  std::optional<int32_t> end_id{};
  std::optional<int32_t> begin_id{};  // which llm.c puts before each document
  bool are_marked = false;            // the ids carry the marks of marked_ids.h
};

class TokenStream {
 public:
  // Every id that is added must lie below `vocabulary`. Ids in a bucket are checked only as they
  // are read, when the model can no longer grow, and must lie below `fixed_vocabulary` too.
  explicit TokenStream(int64_t vocabulary, int64_t fixed_vocabulary = INT64_MAX)
      : vocabulary_(vocabulary), fixed_vocabulary_(std::min(vocabulary, fixed_vocabulary)) {}

  // .npy or .bin files.
  void add_files(std::span<const Location> files);
  // `label` names them in errors.
  void add_cached(std::span<const CachedIds> entries, const std::string& label);

  int64_t size() const { return size_; }
  int64_t largest_id() const { return largest_id_; }
  // A hash of the ids alone. The files' names, times and integer types do not affect it. Of a file
  // in a bucket, it has the size and the ETag instead.
  uint64_t fingerprint() const { return fingerprint_; }
  // How many reads should be under way at once.
  int concurrency() const { return blocks_ ? kBucketConcurrency : 1; }
  // The range of positions of each data file.
  const std::vector<Range>& files() const { return files_; }

  void read(int64_t first, std::span<int32_t> out) const;

  // Returns the positions in `range` at which a document begins, in order.
  std::vector<int64_t> document_starts(Range range, const Delimiters& delimiters) const;

 private:
  struct Segment {
    std::shared_ptr<const Readable> file;
    std::shared_ptr<const Readable> index{};  // Megatron's .idx file
    bool is_llmc = false;
    IdLayout ids{};
    std::string version{};  // only in a bucket
    Range range{};

    // `first` is a position in the whole stream, not in the segment.
    void read(int64_t first, std::span<int64_t> out) const;
  };
  struct Summary;

  const Segment& segment_at(int64_t position) const;
  std::shared_ptr<const ChangeCheckedFile> open(const Path& path,
                                                std::optional<uint64_t> checksum = {}) const;
  Segment open_in_bucket(const Location& file) const;
  void add_local(const Path& path);
  void append(Segment segment);
  Summary scan(size_t first_segment, const std::string& label) const;
  void check(size_t first_segment, const std::string& stamps, const std::string& label);

  int64_t vocabulary_;
  int64_t fixed_vocabulary_;
  std::shared_ptr<const BlockCache> blocks_;  // once a file is in a bucket
  std::vector<Segment> segments_;
  std::vector<Range> files_;
  int64_t size_ = 0;
  int64_t largest_id_ = 0;
  uint64_t fingerprint_ = 0;
};

}  // namespace grappe
