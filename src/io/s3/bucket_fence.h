// The WriteFence of a run directory in a bucket. It rests on conditional writes.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "io/location.h"

namespace grappe {

// generation/holder.json names the holder, and changes only by compare-and-swap. A writer can stall
// between a check and its write, so each kind of write is also safe when it arrives late:
// - A generation's own files are under generation/N, which the next one has copied and never reads.
// - Any other file is replaced only if it is as it was before the check.
// - A commit is first recorded in generation/N, and the next generation completes it.
class BucketFence {
 public:
  BucketFence(Location run_directory, int64_t generation)
      : run_directory_(std::move(run_directory)), generation_(generation) {}

  int64_t generation() const { return generation_; }
  Location folder() const { return folder_of(generation_); }
  Location staging() const { return folder() / "staging"; }
  int64_t holder() const { return read_holder().generation; }
  void check() const;
  std::optional<int64_t> take() const;
  void secure() const;
  void write(const Location& file, const WriteContents& write) const;

  // Returns false if the file no longer has that ETag. "" stands for an absent file.
  bool replace(const Location& file, const std::string& etag, const WriteContents& write) const;
  // Creates the file, or returns false if it exists. `contents` must be UTF-8.
  bool commit(const Location& file, std::string_view contents) const;

 private:
  struct Holder {
    int64_t generation = 0;
    int64_t secured = 0;  // the last generation whose folder is complete
    std::string etag{};
  };

  Location root() const { return run_directory_ / "generation"; }
  Location folder_of(int64_t generation) const { return root() / std::to_string(generation); }
  Holder read_holder() const;
  bool swap_holder(const Holder& before, int64_t secured) const;
  void require_held(const Holder& holder) const;
  void inherit(int64_t earlier) const;

  Location run_directory_;
  int64_t generation_;
};

// Rejects a server that ignores conditional writes, or does not have them.
void require_conditional_writes(const Location& folder);

}  // namespace grappe
