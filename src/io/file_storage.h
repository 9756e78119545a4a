// Storage on a file system, which may be shared and may cache.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "io/file_fence.h"
#include "io/storage.h"

namespace grappe {

// Uploads gather in the fence's staging folder, and a commit is one rename. So a folder under
// `root` is always whole, and a generation that has lost the fence can change nothing.
class FileStorage : public Storage {
 public:
  FileStorage(Path root, FileFence fence) : root_(std::move(root)), fence_(std::move(fence)) {}

  std::string location(const std::string& key) const override;
  std::vector<std::string> list() const override;
  std::shared_ptr<const Readable> open(const std::string& key) const override;
  void upload(const std::string& key, const WriteContents& write) override;
  void cancel_upload(const std::string& key) override;
  bool put_if_absent(const std::string& key, std::string_view contents) override;
  void put(const std::string& key, std::string_view contents) override;
  void remove(const std::string& folder) override { fence_.discard(root_ / folder); }
  void set_aside(const std::string& folder, const std::string& suffix) override;

 private:
  Path staged(const Path& key) const;

  Path root_;
  FileFence fence_;
};

}  // namespace grappe
