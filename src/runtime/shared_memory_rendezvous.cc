// The entries form a lock-free, append-only list in an anonymous shared mapping.
#include "runtime/shared_memory_rendezvous.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <thread>

#include "base/error.h"

namespace grappe {
namespace {

// Followed by the key and the value. A writer claims the first free entry by setting `bytes`.
struct Entry {
  uint32_t bytes;
  uint32_t is_written;
  uint32_t key_bytes;
  uint32_t value_bytes;

  char* text() { return reinterpret_cast<char*>(this + 1); }
};

}  // namespace

SharedMemoryRendezvous::SharedMemoryRendezvous(size_t capacity_bytes)
    : memory_(static_cast<char*>(::mmap(nullptr, capacity_bytes, PROT_READ | PROT_WRITE,
                                        MAP_SHARED | MAP_ANONYMOUS, -1, 0))),
      capacity_(capacity_bytes) {
  if (memory_ == MAP_FAILED) throw std::bad_alloc();
}

SharedMemoryRendezvous::~SharedMemoryRendezvous() { ::munmap(memory_, capacity_); }

void SharedMemoryRendezvous::put(const std::string& key, const std::string& value) {
  const auto bytes =
      static_cast<uint32_t>(round_up(std::ssize(key) + std::ssize(value), 16) + sizeof(Entry));
  for (size_t at = 0; at + bytes + sizeof(Entry) <= capacity_;) {
    auto& entry = *reinterpret_cast<Entry*>(memory_ + at);
    uint32_t taken = 0;
    const bool is_claimed = std::atomic_ref(entry.bytes).compare_exchange_strong(taken, bytes);
    if (!is_claimed) {
      at += taken;
      continue;
    }
    entry.key_bytes = key.size();
    entry.value_bytes = value.size();
    std::ranges::copy(value, std::ranges::copy(key, entry.text()).out);
    std::atomic_ref(entry.is_written) = 1;
    return;
  }
  fail("the workers' rendezvous store is full");
}

std::optional<std::string> SharedMemoryRendezvous::find(const std::string& key) const {
  for (size_t at = 0;;) {
    auto& entry = *reinterpret_cast<Entry*>(memory_ + at);
    const uint32_t bytes = std::atomic_ref(entry.bytes);
    if (bytes == 0) return std::nullopt;
    if (std::atomic_ref(entry.is_written) != 0 &&
        key == std::string_view(entry.text(), entry.key_bytes)) {
      return std::string(entry.text() + entry.key_bytes, entry.value_bytes);
    }
    at += bytes;
  }
}

std::string SharedMemoryRendezvous::get(const std::string& key, int /*owner*/) {
  const auto deadline = std::chrono::steady_clock::now() + kCollectiveDeadline;
  while (std::chrono::steady_clock::now() < deadline) {
    if (auto value = find(key)) return *value;
    std::this_thread::sleep_for(std::chrono::microseconds(500));
  }
  throw PeerError(fmt::format("no worker came for {}", key));
}

}  // namespace grappe
