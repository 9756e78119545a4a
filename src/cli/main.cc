// The program's entry point. It sets up the process, runs the command, and turns exceptions into
// messages and exit codes.
#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "cli/command_line.h"
#include "io/console.h"

namespace grappe::cli {
namespace {

ExitCode report(std::string_view message, ExitCode code) {
  write_note(fmt::format("error: {}", message), std::chrono::seconds(30));
  return code;
}

ExitCode run(int argc, char** argv) {
  // A closed socket or a file-size limit should be an error with a message, not a silent end.
  (void)std::signal(SIGPIPE, SIG_IGN);
  (void)std::signal(SIGXFSZ, SIG_IGN);
  // The first process of a container gets no signal that it does not handle.
  if (::getpid() == 1) {
    for (const int signal : {SIGTERM, SIGINT})
      (void)std::signal(signal, [](int number) { ::_exit(128 + number); });
  }
  // Each further malloc arena would reserve 64 MB of a capped address space, and training steps do
  // not allocate.
  ::mallopt(M_ARENA_MAX, 1);
  // A worker has a socket for each peer, and the usual soft limit is 1,024.
  if (rlimit files{}; ::getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &files);
  }
  try {
    return CommandLine().run(argc, argv);
  } catch (const InputError& error) {
    return report(error.what(), ExitCode::bad_input);
  } catch (const UnfitMachineError& error) {
    return report(error.what(), ExitCode::unfit);
  } catch (const std::filesystem::filesystem_error& error) {
    const bool is_denied = error.code() == std::errc::permission_denied;
    return report(fmt::format("{}: {}", error.path1().string(), error.code().message()),
                  is_denied ? ExitCode::bad_input : ExitCode::failed);
  } catch (const std::bad_alloc&) {
    return report("out of memory", ExitCode::failed);
  } catch (const std::exception& error) {
    return report(error.what(), ExitCode::failed);
  }
}

}  // namespace
}  // namespace grappe::cli

int main(int argc, char** argv) { return static_cast<int>(grappe::cli::run(argc, argv)); }
