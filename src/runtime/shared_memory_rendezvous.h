// A rendezvous store in memory that is shared with children forked later. Unlike files, it
// disappears with the last of the processes, however they exit.
#pragma once

#include <optional>

#include "comm/communicator.h"

namespace grappe {

// Entries are only ever added.
class SharedMemoryRendezvous : public Rendezvous {
 public:
  explicit SharedMemoryRendezvous(size_t capacity_bytes);
  ~SharedMemoryRendezvous() override;

  void put(const std::string& key, const std::string& value) override;
  std::string get(const std::string& key, int owner) override;
  std::optional<std::string> find(const std::string& key) const;

 private:
  char* memory_;
  size_t capacity_;
};

}  // namespace grappe
