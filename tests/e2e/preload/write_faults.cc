// This library is preloaded into grappe to fail the write, sync or rename number $FAULT_AT of each
// process. With FAULT=kill it kills the process after half the write. Otherwise it reports a full
// disk twice.

#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <string_view>

namespace {

bool is_due() {
  static std::atomic<long> calls = 0;
  const char* at = std::getenv("FAULT_AT");
  if (at == nullptr) return false;
  const long since = ++calls - std::strtol(at, nullptr, 10);
  return since >= 0 && since < 2;
}

int strike() {
  const char* kind = std::getenv("FAULT");
  if (kind != nullptr && std::string_view(kind) == "kill") (void)::raise(SIGKILL);
  errno = ENOSPC;
  return -1;
}

template <class Function>
Function* next(const char* name) {
  return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" ssize_t write(int descriptor, const void* bytes, size_t size) {
  auto* real = next<decltype(write)>("write");
  if (descriptor <= STDERR_FILENO || !is_due()) return real(descriptor, bytes, size);
  real(descriptor, bytes, size / 2);
  return strike();
}

extern "C" int fsync(int descriptor) {
  return is_due() ? strike() : next<decltype(fsync)>("fsync")(descriptor);
}

extern "C" int rename(const char* from, const char* to) noexcept {
  return is_due() ? strike() : next<int(const char*, const char*)>("rename")(from, to);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
