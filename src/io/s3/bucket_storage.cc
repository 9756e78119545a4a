// The file that commits a folder is written last and removed first.
#include "io/s3/bucket_storage.h"

#include <algorithm>

#include "base/parallel.h"
#include "io/console.h"

namespace grappe {

std::vector<std::string> BucketStorage::list() const {
  const std::vector<Location> entries = root_.entries();
  std::vector<std::string> folders(entries.size());
  for_each_index(std::ssize(entries), kBucketConcurrency, [&](int64_t index) {
    if ((entries[index] / commit_file_).is_file())
      folders[index] = entries[index].path().filename();
  });
  std::erase(folders, "");
  return folders;
}

std::shared_ptr<const Readable> BucketStorage::open(const std::string& key) const {
  return (root_ / key).open();
}

void BucketStorage::upload(const std::string& key, const WriteContents& write) {
  fence_.check();
  (root_ / key).write(write);
}

bool BucketStorage::put_if_absent(const std::string& key, std::string_view contents) {
  return fence_.commit(root_ / key, contents);
}

// The listing comes before the check, so it has nothing of a later generation.
void BucketStorage::remove_abandoned(
    const std::string& folder, const std::function<bool(const std::string&)>& is_abandoned) try {
  const std::vector<std::string> committed = list();
  std::vector<std::string> abandoned;
  for (const Location& entry : root_.entries()) {
    const std::string name = entry.path().filename();
    const bool is_own = name == folder;
    const bool is_earlier = name.size() == folder.size() && name < folder;
    if (!is_own && (!is_earlier || std::ranges::count(committed, name) > 0)) continue;
    const std::vector<S3Object::Entry> files = entry.object().list(S3Object::Depth::all);
    const auto is_set_aside = [&](const S3Object::Entry& file) {
      return file.name.starts_with(commit_file_ + ".");
    };
    if (std::ranges::any_of(files, is_set_aside)) continue;
    for (const S3Object::Entry& file : files) {
      if (!is_own || is_abandoned(file.name)) abandoned.push_back(Path(name) / file.name);
    }
  }
  if (abandoned.empty()) return;
  fence_.check();
  root_.object().remove_below(abandoned);
} catch (const std::exception& error) {
  note("warning: what failed saves have left stays for now: {}", error.what());
}

void BucketStorage::put(const std::string& key, std::string_view contents) {
  fence_.write(root_ / key,
               [&](const Append& append) { append(std::as_bytes(std::span(contents))); });
}

void BucketStorage::remove(const std::string& folder) {
  fence_.check();
  (root_ / folder / commit_file_).remove();
  (root_ / folder).remove_all();
}

void BucketStorage::set_aside(const std::string& folder, const std::string& suffix) {
  const Location file = root_ / folder / commit_file_;
  put(fmt::format("{}/{}{}", folder, commit_file_, suffix), file.read_if_there(INT32_MAX));
  file.remove();
}

}  // namespace grappe
