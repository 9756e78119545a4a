// The memory is an anonymous file, which is mapped on a huge page's boundary.
#include "io/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/parallel.h"
#include "base/range.h"
#include "base/text.h"
#include "io/system.h"

namespace grappe {
namespace {

// MADV_COLLAPSE, of Linux 6.1. It is the only way to huge pages where a system has them off for
// shared memory, as most do.
constexpr int kCollapse = 25;

constexpr int64_t kBytesPerShare = int64_t{1} << 29;
constexpr int kMostThreads = 8;

[[noreturn]] void fail_for_memory(int64_t bytes) {
  fail("out of memory: the system refused {}", format_bytes(bytes));
}

}  // namespace

SharedMemory::SharedMemory(int64_t bytes) : file_(File::in_memory(0)) {
  file_.truncate(bytes);
  map(0);
  // One thread clears only a few GB a second, which would be most of a GPU run's start.
  const int64_t shares = ceil_div(bytes, kBytesPerShare);
  for_each_index(shares, std::min(kMostThreads, usable_cores()), [&](int64_t share) {
    const int64_t end = std::min(bytes, (share + 1) * kBytesPerShare);
    for (int64_t at = share * kBytesPerShare; at + kHugePageBytes <= end; at += kHugePageBytes) {
      // The kernel needs one page there to begin with.
      if (::fallocate(file_.descriptor(), 0, at, 1) != 0) fail_for_memory(bytes);
      bytes_[at] = {};
      if (::madvise(&bytes_[at], kHugePageBytes, kCollapse) != 0) break;
    }
  });
  // This makes a lack of memory an error here, and not a page fault later.
  if (::fallocate(file_.descriptor(), 0, 0, bytes) != 0) fail_for_memory(bytes);
}

SharedMemory::SharedMemory(File file) : file_(std::move(file)) { map(MAP_POPULATE); }

void SharedMemory::map(int flags) {
  const int64_t bytes = file_.size();
  const size_t reserved = bytes + kHugePageBytes;
  void* range = ::mmap(nullptr, reserved, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (range == MAP_FAILED) fail_for_memory(bytes);
  mapping_.reset(range, [reserved](void* at) { ::munmap(at, reserved); });
  size_t space = reserved;
  void* aligned = std::align(kHugePageBytes, bytes, range, space);
  if (::mmap(aligned, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED | flags,
             file_.descriptor(), 0) == MAP_FAILED)
    fail_for_memory(bytes);
  bytes_ = {static_cast<std::byte*>(aligned), static_cast<size_t>(bytes)};
}

// For memory that is in a huge page already, the call succeeds without doing anything.
bool has_shared_huge_pages() {
  const SharedMemory sample(kHugePageBytes);
  return ::madvise(sample.bytes().data(), kHugePageBytes, kCollapse) == 0;
}

bool is_same_file(const File& a, const File& b) {
  struct stat of_a {};
  struct stat of_b {};
  return ::fstat(a.descriptor(), &of_a) == 0 && ::fstat(b.descriptor(), &of_b) == 0 &&
         of_a.st_dev == of_b.st_dev && of_a.st_ino == of_b.st_ino;
}

}  // namespace grappe
