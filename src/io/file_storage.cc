// Every change passes through the fence, and is synced before it gets its name.
#include "io/file_storage.h"

#include <span>

namespace grappe {

Path FileStorage::staged(const Path& key) const {
  return fence_.staging() / (key.parent_path().string() + ".partial") / key.filename();
}

std::string FileStorage::location(const std::string& key) const {
  return key.empty() ? root_ : root_ / key;
}

std::vector<std::string> FileStorage::list() const {
  std::vector<std::string> folders;
  if (!std::filesystem::exists(root_)) return folders;
  for (const auto& entry : std::filesystem::directory_iterator(root_))
    folders.push_back(entry.path().filename());
  return folders;
}

std::shared_ptr<const Readable> FileStorage::open(const std::string& key) const {
  return std::make_shared<const File>(root_ / key, File::Mode::read);
}

void FileStorage::upload(const std::string& key, const WriteContents& write) {
  make_folder(staged(key).parent_path());
  File file(staged(key), File::Mode::replace);
  write([&](std::span<const std::byte> bytes) { file.write(bytes); });
  file.sync();
}

void FileStorage::cancel_upload(const std::string& key) {
  std::error_code ignored;
  std::filesystem::remove(staged(key), ignored);
  std::filesystem::remove(staged(key).parent_path(), ignored);  // with the last of its objects
}

bool FileStorage::put_if_absent(const std::string& key, std::string_view contents) {
  const Path unfinished = staged(key).parent_path();
  const Path folder = (root_ / key).parent_path();
  write_file_atomically(staged(key), contents);
  make_folder(root_);
  if (std::filesystem::exists(folder)) {
    sync_path(root_);  // the try that made it may have failed before this
    fence_.discard(unfinished);
    return false;
  }
  rename_durably(unfinished, folder);
  return true;
}

void FileStorage::put(const std::string& key, std::string_view contents) {
  const Path draft = fence_.staging() / Path(key).filename();
  write_file_atomically(draft, contents);
  rename_durably(draft, root_ / key);
}

void FileStorage::set_aside(const std::string& folder, const std::string& suffix) {
  Path name = root_ / (folder + suffix);
  while (std::filesystem::exists(name)) name += "~";
  const Path passage = fence_.staging() / name.filename();
  rename_durably(root_ / folder, passage);
  rename_durably(passage, name);
}

}  // namespace grappe
