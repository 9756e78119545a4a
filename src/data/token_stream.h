// Presents the token ids of several files as one array, and finds the document boundaries in it.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/checked_file.h"
#include "data/read/id_array.h"
#include "data/token_cache.h"

namespace grappe {

// What marks the start of a document, in addition to a Megatron index.
struct Delimiters {
  std::optional<int32_t> end_id{};
  std::optional<int32_t> begin_id{};  // which llm.c puts before each document
  bool are_marked = false;            // the ids carry the marks of marked_ids.h
};

class TokenStream {
 public:
  // Every id that is added must lie below `vocabulary`.
  explicit TokenStream(int64_t vocabulary) : vocabulary_(vocabulary) {}

  // A .npy or .bin file.
  void add_file(const Path& path);
  // `label` names them in errors.
  void add_cached(std::span<const CachedIds> entries, const std::string& label);

  int64_t size() const { return size_; }
  int64_t largest_id() const { return largest_id_; }
  // A hash of the ids alone. The files' names, times and integer types do not affect it.
  uint64_t fingerprint() const { return fingerprint_; }
  // The range of positions of each data file.
  const std::vector<Range>& files() const { return files_; }

  void read(int64_t first, std::span<int32_t> out) const;

  // Returns the positions in `range` at which a document begins, in order.
  std::vector<int64_t> document_starts(Range range, const Delimiters& delimiters) const;

 private:
  struct Segment {
    std::shared_ptr<const ChangeCheckedFile> file;
    std::shared_ptr<const ChangeCheckedFile> index{};  // Megatron's .idx file
    bool is_llmc = false;
    int64_t first_byte = 0;
    int width = 0;
    bool is_signed = false;
    Range range{};

    // `first` is a position in the whole stream, not in the segment.
    void read(int64_t first, std::span<int64_t> out) const;
  };
  struct Summary;

  const Segment& segment_at(int64_t position) const;
  std::shared_ptr<const ChangeCheckedFile> open(const Path& path,
                                                std::optional<uint64_t> checksum = {}) const;
  void append(Segment segment, int64_t ids);
  Summary scan(size_t first_segment, const std::string& label) const;
  void check(size_t first_segment, const std::string& stamps, const std::string& label);

  int64_t vocabulary_;
  std::vector<Segment> segments_;
  std::vector<Range> files_;
  int64_t size_ = 0;
  int64_t largest_id_ = 0;
  uint64_t fingerprint_ = 0;
};

}  // namespace grappe
