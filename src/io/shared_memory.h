// Mapped memory that can be handed to another process, and that outlives the one which made it.
#pragma once

#include <memory>
#include <span>

#include "io/file.h"

namespace grappe {

constexpr int64_t kHugePageBytes = int64_t{2} << 20;

class SharedMemory {
 public:
  // Zeroed, and in huge pages where the kernel gives them.
  explicit SharedMemory(int64_t bytes);
  explicit SharedMemory(File file);

  const File& file() const { return file_; }
  std::span<std::byte> bytes() const { return bytes_; }

 private:
  void map(int flags);

  File file_;
  std::span<std::byte> bytes_;
  std::shared_ptr<void> mapping_;
};

// Whether the kernel gives huge pages for such memory.
bool has_shared_huge_pages();

// Whether both are descriptors of one file.
bool is_same_file(const File& a, const File& b);

}  // namespace grappe
