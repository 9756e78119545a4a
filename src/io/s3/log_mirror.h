// Keeps a run's logs in a local folder, and copies them to and from its bucket.
#pragma once

#include <string>

#include "io/s3/bucket_fence.h"

namespace grappe {

// An object cannot be appended to. So a log is NAME, which is rewritten now and then, and NAME.tail
// with the lines after it. The processes of one machine share the local folder.
class LogMirror {
 public:
  explicit LogMirror(Location remote) : remote_(std::move(remote)) {}

  const Path& folder() const { return local_.path(); }

  void pull(const std::string& name) const;
  // Returns another local file, with only the log's last lines.
  Path pull_end(const std::string& name) const;
  // Declares that the local logs are those that this generation goes on with.
  void adopt(int64_t generation) const;
  // Throws unless that was declared.
  void require_adopted(int64_t generation) const;
  // With `whole`, NAME alone then has all the lines.
  void push(const std::string& name, const BucketFence& fence, bool whole) const;
  // Uploads the files of a folder that have grown. Unless `now`, it does so twice a minute at most.
  void push_folder(const std::string& name, const BucketFence& fence, bool now) const;

 private:
  struct Stored;
  Stored find_stored(const std::string& name) const;
  File lock() const;

  Location remote_;
  TemporaryFolder local_;
};

}  // namespace grappe
