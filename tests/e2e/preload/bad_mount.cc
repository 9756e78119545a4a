// This library is preloaded into bindfs to make one machine's mount fail. While the file
// $MOUNT_FAULT.full exists the mount has no space, with .read-only it refuses all changes, and with
// .slow each change takes 50 ms.

#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <string>

namespace {

bool has_fault(const char* extension) {
  const char* name = std::getenv("MOUNT_FAULT");
  return name != nullptr && ::access((std::string(name) + extension).c_str(), F_OK) == 0;
}

template <class Result, class... Arguments>
Result change(const char* name, bool takes_space, Arguments... arguments) {
  if (has_fault(".slow")) ::usleep(50'000);
  const int error = has_fault(".read-only")             ? EROFS
                    : takes_space && has_fault(".full") ? ENOSPC
                                                        : 0;
  if (error == 0)
    return reinterpret_cast<Result (*)(Arguments...)>(::dlsym(RTLD_NEXT, name))(arguments...);
  errno = error;
  return -1;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" ssize_t pwrite64(int descriptor, const void* bytes, size_t size, off64_t offset) {
  return change<ssize_t>("pwrite64", true, descriptor, bytes, size, offset);
}

extern "C" int mkdir(const char* path, mode_t mode) noexcept {
  return change<int>("mkdir", true, path, mode);
}

extern "C" int rename(const char* from, const char* to) noexcept {
  return change<int>("rename", false, from, to);
}

extern "C" int unlink(const char* path) noexcept { return change<int>("unlink", false, path); }
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
