// Where checkpoints are kept, as the few operations that a file system and an object store both
// have. A key is FOLDER/NAME.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/file.h"

namespace grappe {

// Any thread may call. Errors are those of io/file.h, with their StorageFault mark.
class Storage : public Interface<Storage> {
 public:
  using Append = std::function<void(std::span<const std::byte>)>;

  // For messages.
  virtual std::string location(const std::string& key) const = 0;
  // The folders that have been committed.
  virtual std::vector<std::string> list() const = 0;
  // For ranged reads. An absent key is an InputError.
  virtual std::shared_ptr<const Readable> open(const std::string& key) const = 0;

  // An object of a folder that is not committed yet. It is durable on return.
  virtual void upload(const std::string& key, const std::function<void(const Append&)>& write) = 0;
  // Frees its space, and never throws.
  virtual void cancel_upload(const std::string& key) = 0;
  // Commits the key's folder, with all that was uploaded to it. Where the folder is committed
  // already, it changes nothing there and returns false.
  virtual bool put_if_absent(const std::string& key, std::string_view contents) = 0;
  // Adds a small object to a committed folder, or replaces one.
  virtual void put(const std::string& key, std::string_view contents) = 0;

  virtual void remove(const std::string& folder) = 0;
  // Keeps its contents, under another name that has this suffix.
  virtual void set_aside(const std::string& folder, const std::string& suffix) = 0;
};

}  // namespace grappe
