// Reads one version of an object at any offset.
#pragma once

#include <memory>
#include <mutex>

#include "io/s3/object.h"

namespace grappe {

// A small read fetches more than was asked for, up to `read_ahead_bytes` while reads follow each
// other. No thread outlives a read, so a process may fork with one open.
class ObjectReader : public Readable {
 public:
  ObjectReader(S3Object object, int64_t read_ahead_bytes);

  std::string name() const override { return object_.name().url(); }
  int64_t size() const override { return info_.size; }
  const std::string& etag() const { return info_.etag; }
  void read_at(int64_t offset, std::span<std::byte> out) const override;

 private:
  struct Window {
    int64_t offset;
    std::string bytes;
  };

  S3Object object_;
  int64_t read_ahead_bytes_;
  FileInfo info_;
  mutable std::mutex mutex_;  // guards the pointer
  mutable std::shared_ptr<const Window> window_;
};

}  // namespace grappe
