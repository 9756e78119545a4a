// This library is preloaded into grappe to simulate a slow disk. Writing a line of metrics takes 10
// ms, so that a tiny model trains at a pace that leaves the processor to other tests. These files
// in the working folder slow it further:
//   hold    every sync blocks, and the file "held" appears
//   stall   likewise, for a line of metrics
//   crawl   a line takes 100 ms
//   creep   a line takes 250 ms
//   rare    replicating a snapshot takes a second, so that none is due after a generation's first

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <string_view>

namespace {

useconds_t line_microseconds() {
  if (::access("creep", F_OK) == 0) return 250'000;
  return ::access("crawl", F_OK) == 0 ? 100'000 : 10'000;
}

void wait_while(const char* file) {
  while (::access(file, F_OK) == 0) {
    ::close(::creat("held", 0600));
    ::usleep(5000);
  }
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" ssize_t write(int descriptor, const void* bytes, size_t size) {
  if (std::string_view(static_cast<const char*>(bytes), size).starts_with(R"({"step":)")) {
    wait_while("stall");
    ::usleep(line_microseconds());
  }
  return reinterpret_cast<decltype(write)*>(::dlsym(RTLD_NEXT, "write"))(descriptor, bytes, size);
}

extern "C" ssize_t send(int socket, const void* bytes, size_t size, int flags) {
  const std::string_view text(static_cast<const char*>(bytes), size);
  if (text.starts_with("POST /copy?") && ::access("rare", F_OK) == 0) ::sleep(1);
  return reinterpret_cast<decltype(send)*>(::dlsym(RTLD_NEXT, "send"))(socket, bytes, size, flags);
}

extern "C" int fsync(int descriptor) {
  wait_while("hold");
  return reinterpret_cast<decltype(fsync)*>(::dlsym(RTLD_NEXT, "fsync"))(descriptor);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
