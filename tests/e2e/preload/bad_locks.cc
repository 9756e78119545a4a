// This library is preloaded into grappe to break file locks. With LOCKS=lie, every lock is granted
// and none is visible to others. With LOCKS=absent, locking fails with ENOLCK.

#include <dlfcn.h>
#include <fcntl.h>

#include <cerrno>
#include <cstdarg>
#include <cstdlib>
#include <string_view>

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, cert-dcl50-cpp,
// modernize-avoid-variadic-functions)
extern "C" int fcntl(int descriptor, int command, ...) {
  std::va_list rest;
  va_start(rest, command);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  if (command != F_OFD_SETLK && command != F_OFD_SETLKW && command != F_OFD_GETLK)
    return reinterpret_cast<decltype(fcntl)*>(::dlsym(RTLD_NEXT, "fcntl"))(descriptor, command,
                                                                           argument);
  if (command == F_OFD_GETLK) static_cast<struct flock*>(argument)->l_type = F_UNLCK;
  errno = ENOLCK;
  const char* kind = std::getenv("LOCKS");
  return kind != nullptr && std::string_view(kind) == "lie" ? 0 : -1;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name, cert-dcl50-cpp,
// modernize-avoid-variadic-functions)
