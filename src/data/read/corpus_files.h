// Expands the paths, folders, glob patterns and hf:// addresses of a run file into data files,
// which are local or in a bucket.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "data/read/file_kind.h"
#include "data/read/folder_contents.h"

namespace grappe {

constexpr std::string_view kHubDataPrefix = "hf://datasets/";

// A data set on the hub, at one commit.
class RemoteFolder : public Interface<RemoteFolder> {
 public:
  virtual std::vector<ListedFile> files() = 0;
  // Downloads the file if need be.
  virtual Path fetch(const std::string& name) = 0;
};

struct DataLocations {
  Path folder;  // relative paths start here
  // Takes "owner/name" or "owner/name@revision".
  std::function<std::unique_ptr<RemoteFolder>(const std::string&)> open_remote{};
};

// "data.train" or "data.eval".
std::string_view key_of(Purpose purpose);

// Keeps the order of the patterns, and sorts each pattern's files bytewise by path.
std::vector<Path> find_corpus_files(const DataLocations& locations,
                                    std::span<const std::string> patterns, Purpose purpose);

}  // namespace grappe
