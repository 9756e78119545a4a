// Where checkpoints are kept, as the few operations that a file system and an object store both
// have. A key is FOLDER/NAME.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/location.h"

namespace grappe {

// Any thread may call. Errors are those of io/file.h, with their StorageFault mark.
class Storage : public Interface<Storage> {
 public:
  // For messages.
  virtual std::string location(const std::string& key) const = 0;
  // Whether it is an object store. A request takes long there, and an upload has its final name
  // before it is committed.
  virtual bool is_bucket() const { return false; }
  // How many requests should be under way at once.
  int concurrency() const { return is_bucket() ? 8 : 1; }

  // The folders that have been committed.
  virtual std::vector<std::string> list() const = 0;
  // For ranged reads. An absent key is an InputError.
  virtual std::shared_ptr<const Readable> open(const std::string& key) const = 0;

  // An object of a folder that is not committed yet. It is durable on return.
  virtual void upload(const std::string& key, const WriteContents& write) = 0;
  // Frees its space, and never throws.
  virtual void cancel_upload(const std::string& key) = 0;
  // Commits the key's folder, with all that was uploaded to it. Where the folder is committed
  // already, it changes nothing there and returns false.
  virtual bool put_if_absent(const std::string& key, std::string_view contents) = 0;
  // Frees what failed saves have left, in earlier folders that were never committed and in this
  // one.
  virtual void remove_abandoned(
      const std::string& /*folder*/,
      const std::function<bool(const std::string& name)>& /*is_abandoned*/) {}
  // Adds a small object to a committed folder, or replaces one.
  virtual void put(const std::string& key, std::string_view contents) = 0;

  virtual void remove(const std::string& folder) = 0;
  // Keeps its contents, and takes it off the list by adding this suffix to a name.
  virtual void set_aside(const std::string& folder, const std::string& suffix) = 0;
};

}  // namespace grappe
