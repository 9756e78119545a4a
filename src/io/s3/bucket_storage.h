// Storage in a bucket.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "io/s3/bucket_fence.h"
#include "io/storage.h"

namespace grappe {

// Uploads have their final names at once, and a folder is committed when it has `commit_file`.
class BucketStorage : public Storage {
 public:
  BucketStorage(Location root, BucketFence fence, std::string commit_file)
      : root_(std::move(root)), fence_(std::move(fence)), commit_file_(std::move(commit_file)) {}

  std::string location(const std::string& key) const override { return (root_ / key).string(); }
  bool is_bucket() const override { return true; }
  std::vector<std::string> list() const override;
  std::shared_ptr<const Readable> open(const std::string& key) const override;
  void upload(const std::string& key, const WriteContents& write) override;
  // A commit that seemed to fail may still arrive, so its uploads stay until a later one.
  void cancel_upload(const std::string& /*key*/) override {}
  bool put_if_absent(const std::string& key, std::string_view contents) override;
  void remove_abandoned(const std::string& folder,
                        const std::function<bool(const std::string&)>& is_abandoned) override;
  void put(const std::string& key, std::string_view contents) override;
  void remove(const std::string& folder) override;
  void set_aside(const std::string& folder, const std::string& suffix) override;

 private:
  Location root_;
  BucketFence fence_;
  std::string commit_file_;
};

}  // namespace grappe
