// Fences a run directory, so that processes of an earlier generation (membership epoch) cannot
// write to it.
#pragma once

#include <optional>
#include <string_view>
#include <variant>

#include "io/file_fence.h"
#include "io/s3/bucket_fence.h"

namespace grappe {

class WriteFence {
 public:
  WriteFence(const Location& run_directory, int64_t generation);

  int64_t generation() const;
  // The next generation inherits the files in this folder.
  Location folder() const;
  // For this generation's temporary files.
  Location staging() const;
  // The generation that currently holds the fence, or 0.
  int64_t holder() const;
  // Throws unless this generation can still write.
  void check() const;

  // Takes the fence and returns its previous holder. Returns nullopt if this generation or a later
  // one already holds it.
  std::optional<int64_t> take() const;
  // Must follow take(), and may be repeated. Earlier generations are shut out only after this.
  void secure() const;

  // Atomically replaces a file of the run directory. The change may not survive a power cut.
  void write(const Location& file, const WriteContents& write) const;
  void write(const Location& file, std::string_view contents) const;

 private:
  std::variant<FileFence, BucketFence> fence_;
};

}  // namespace grappe
